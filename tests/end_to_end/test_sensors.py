"""Stations with different sensors train one model, and no file is converted."""

import json

import numpy as np
import pytest
import rasterio
from shapely import box

import fedrs
from fedrs_common.imagery import samples
from tests.support import images, products
from tests.support.labels import write_vectors
from tests.support.processes import EXACT, PLAIN


def test_a_station_of_jpegs_and_one_of_13_bands_learn_all_ten_classes(real_data, federation, processes, tmp_path):
    pictures, chips = real_data("eurosat"), real_data("eurosat_ms")
    classes = sorted(folder.name for folder in chips.iterdir() if folder.is_dir())
    for site, archive, own in (
        ("rgb", pictures, classes[::2]),
        ("ms", chips, classes[1::2]),
        ("test", pictures, classes),
    ):
        for name in own:
            (tmp_path / site / name).mkdir(parents=True)
            for path in sorted((archive / name).iterdir(), reverse=site == "test")[:20]:
                (tmp_path / site / name / path.name).symlink_to(path)
    model = ["model.name=resnet18", "model.pretrained=true", "model.frozen=true", "data.image_size=96"]
    data = [f"data.classes={classes}", f"data.test_path={tmp_path / 'test'}"]
    solved = [*EXACT, "training.algorithm=fed3r", "training.rounds=1"]
    fed = federation(*model, *data, *solved, "stations.count=2", data=None)
    sensor = ["--bands", "4,3,2", "--scale", 0, 2750]
    running = [
        fed.coordinator(),
        fed.station(0, "--data", tmp_path / "rgb"),
        fed.station(1, "--data", tmp_path / "ms", *sensor),
    ]
    for process in running:
        process.succeeds()
    confusion = np.array(fed.summary()["confusion"])
    print(f"accuracy {fed.summary()['accuracy']}, right of 20 in each class {confusion.diagonal()}")
    assert fed.summary()["accuracy"] > 0.6
    assert confusion.diagonal().min() >= 4
    assert fedrs.load_model(fed.run.path).footprint == pytest.approx((10, 640), rel=0.01)
    scores = json.loads(processes.start("fedrs", "evaluate", fed.run.path, chips, "--json", *sensor).succeeds())
    assert scores["accuracy"] > 0.6


def test_a_stations_own_config_says_how_its_files_are_read(federation, tmp_path):
    for name in images.CLASSES:
        for number in range(12):
            scene = samples.scene(name, number, 32).transpose(2, 0, 1)[::-1] * np.uint16(10)
            images.write_raster(tmp_path / "own" / name / f"{number}.tif", scene, descriptions=("B02", "B03", "B04"))
    tests = images.write_folder(tmp_path / "test", 4, first=50)
    learns = [*PLAIN, "training.rounds=3", "training.epochs=3", "training.lr=0.01", "stations.count=1"]
    fed = federation(f"data.classes={images.CLASSES}", f"data.test_path={tests}", *learns, data=None)
    coordinator, file = fed.coordinator(), tmp_path / "station.toml"
    station = ["--kit", fed.kit(0).folder, "--config", file, "--data", tmp_path / "own"]
    file.write_text('[data]\nbands = ["B04", "B03", "B02"]\nscale = [0, 2550]\nimage_size = 128')
    fed.station(0, *station).rejects("data.image_size would have no effect")
    file.write_text(file.read_text().removesuffix("image_size = 128"))
    fed.station(0, *station, "--bands", "1,2").rejects("names 2 bands, and the model takes 3")
    fed.station(0, "--nodata", 0).rejects("Give --data")
    fed.station(0, *station).succeeds()
    coordinator.succeeds()
    assert fed.summary()["accuracy"] == 1


def test_stations_of_landsat_sentinel_2_and_a_stack_with_its_own_cloud_band_agree(federation, processes, tmp_path):
    is_wood = np.arange(96) >= 48
    near_infrared = np.where(is_wood, 0.6, 0.1)
    sentinel, landsat = products.write_safe(tmp_path), products.write_landsat(tmp_path, 7)
    products.layer(next(sentinel.rglob("*B08_10m*")), 1000 + 10_000 * near_infrared, 10)
    products.layer(next(landsat.glob("*_B4.*")), (near_infrared[::3] + 0.2) / 2.75e-5, 30)
    bands = [np.broadcast_to(band, (96, 96)) for band in (products.overcast(10, 0, 1), 1100, 10_000 * near_infrared)]
    stack = images.write_raster(tmp_path / "stack.tif", np.uint16(bands))
    labels = write_vectors(tmp_path / "fields.gpkg", [("crop", box(0, 0, 48, 96)), ("wood", box(48, 0, 96, 96))])
    data = ("task=segment", "classes=['crop', 'wood']", "bands=['red', 'nir']", "scale=10000", "chip_size=16")
    solved = (*EXACT, "model.frozen=true", "training.algorithm=fed3r", "training.rounds=1")
    fed = federation(*(f"data.{key}" for key in data), *solved, data=None)
    own = ("--bands", "2,3", "--cloud-band", 1, "--cloud-values", 1)
    sites = [(sentinel,), (landsat,), (stack, *own)]
    running = [
        fed.coordinator(),
        *(fed.station(n, "--labels", labels, "--data", *site) for n, site in enumerate(sites)),
    ]
    outputs = [process.succeeds() for process in running]
    assert fed.summary()["accuracy"] > 0.95
    for output, hidden in zip(outputs[1:], ("2,304", "256", "2,304"), strict=True):
        assert f"{hidden} labelled pixels are left out" in output
    processes.start("fedrs", "predict", fed.run.path, stack, "--out", tmp_path / "map.tif", *own).succeeds()
    with rasterio.open(tmp_path / "map.tif") as result:
        assert np.array_equal(result.read(1) == 255, bands[0] == 1)
