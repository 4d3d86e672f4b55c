import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import rasterio
import torch
from PIL import Image

import fedrs
from fedrs.datasets import inspection
from fedrs.predict import export, maps, predictions
from fedrs.simulation import simulator
from fedrs_common import config as configs
from fedrs_common.dataset.resolve import resolved
from fedrs_common.imagery import partition, samples
from fedrs_common.training import initial_model
from tests.support import images
from tests.support.images import write_raster
from tests.support.processes import small_config

LEARNS = ("training.optimizer=adam", "training.lr=0.002", "training.epochs=4", "training.rounds=3")


@pytest.fixture(scope="module")
def run(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("run")
    simulator.run(small_config(scenes, *LEARNS), folder)
    return folder


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_model_file_alone_gives_the_runs_own_score(run, scenes, tmp_path):
    model = fedrs.load_model(shutil.copy(run / "model.safetensors", tmp_path))
    held_out = [item for share in partition.deal(small_config(scenes)) for item in share.held_out]
    logits = model(torch.stack([model.read(item.path) for item in held_out]))
    loss = torch.nn.functional.cross_entropy(
        logits, torch.tensor([model.classes.index(i.class_name) for i in held_out])
    )
    assert loss.item() == pytest.approx(
        json.loads((run / "rounds.jsonl").read_text().splitlines()[-1])["test_loss"], abs=1e-4
    )


def test_predict_writes_a_table_in_which_text_stays_text(run, processes, tmp_path):
    images.write_folder(tmp_path / "=cmd()", 2, first=50, size=70)
    (tmp_path / "=cmd()" / "broken.jpg").touch()
    assert "broken.jpg" in processes.start("fedrs", "predict", run, "=cmd()", "--out", "out.csv").succeeds()
    rows = table(tmp_path / "out.csv")
    assert [row["path"] for row in rows] == [f"'=cmd()/{name}/{n}.png" for name in images.CLASSES for n in (50, 51)]
    assert all(row["class"] in row["path"] and 1 / 3 < float(row["confidence"]) <= 1 for row in rows)


def test_predict_rejects_bad_input_and_overwrites_only_its_own_output(run, processes, scenes, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n")
    raster = write_raster(tmp_path / "scene.tif", np.ones((3, 40, 40), np.uint16))
    for arguments, phrase in [
        ((run, scenes, "--out", "labels.csv"), "left as it is"),
        ((run, scenes / "Sea" / "0.png", "--out", raster), "left as it is"),
        ((run, raster, "--out", "map.tif"), "--scale"),
        ((run, raster, "--out", "map.tif", "--bands", "1,2"), "the model takes 3"),
        (("missing", scenes, "--out", "out.csv"), "no model at"),
        ((raster, scenes, "--out", "out.csv"), "is damaged"),
    ]:
        processes.start("fedrs", "predict", *arguments).rejects(phrase)
    assert not (tmp_path / "map.tif").exists()
    for _ in range(2):
        processes.start("fedrs", "predict", run, raster, "--out", "map.tif", "--scale", 0, 2).succeeds()


def test_a_mosaic_is_mapped_to_the_classes_of_its_chips_in_the_right_place(run, tmp_path):
    model, names = fedrs.load_model(run), np.random.default_rng(0).choice(images.CLASSES, (3, 19))
    chips = [[samples.scene(name, 60 + n, 32).clip(1) for n, name in enumerate(row)] for row in names]
    mosaic = np.concatenate([np.concatenate(row, axis=1) for row in chips]).transpose(2, 0, 1)[:, :90, :600]
    mosaic[:, :32, :40] = 0
    preview = maps.write_map(model, write_raster(tmp_path / "in.tif", mosaic, nodata=0), tmp_path / "map.tif", 32)

    with rasterio.open(tmp_path / "in.tif") as source, rasterio.open(tmp_path / "map.tif") as result:
        assert (result.crs, result.transform, result.shape) == (source.crs, source.transform, source.shape)
        assert np.array_equal(result.read_masks(1), source.dataset_mask())
        assert json.loads(result.tags()["CLASSES"]) == images.CLASSES
        assert len({result.colormap(1)[index] for index in range(3)}) == 3
        classes, confidence = result.read()
    index, certainty = model.classify([model.prepare(chip) for row in chips for chip in row])
    assert np.array_equal(classes[::32, 64::32], index.reshape(3, 19)[:, 2:])
    assert confidence[32, 32:576:32] == pytest.approx(100 * certainty.reshape(3, 19)[1, 1:18], abs=0.6)
    assert len(np.unique(index)) == 3
    assert Image.open(preview).width > 900


def test_the_landsat_sample_keeps_its_crs_and_its_nodata_border(run, real_data, tmp_path):
    source = real_data("geotiff") / "RGB.byte.tif"
    maps.write_map(fedrs.load_model(run), source, tmp_path / "map.tif", 32)
    with rasterio.open(source) as landsat, rasterio.open(tmp_path / "map.tif") as result:
        assert (result.crs, result.bounds) == (landsat.crs, landsat.bounds)
        assert np.array_equal(result.read_masks(1), landsat.dataset_mask())


@pytest.mark.parametrize("bands", [[], ["data.bands=[4, 3, 2]"]])
def test_a_federation_learns_from_real_multispectral_chips(real_data, federation, tmp_path, bands):
    chips = real_data("eurosat_ms")
    fed = federation(*LEARNS, "training.rounds=6", "training.augment=true", "data.scale=[0, 10000]", *bands, data=chips)
    accuracy = fed.run_to_the_end()["accuracy"]
    print(f"accuracy {accuracy}")
    assert accuracy > 0.3
    model = fedrs.load_model(fed.run.path)
    assert model.bands == (3 if bands else 13)
    assert predictions.write_table(model, chips / "Forest", tmp_path / "out.csv") == 20


def test_a_misfit_on_the_data_server_reaches_the_user(processes, tmp_path):
    images.write_folder(tmp_path / "archive", 60)
    write_raster(tmp_path / "archive" / "Sea" / "z.tif", np.ones((3, 32, 32), np.uint16))
    options = ["--set=stations.count=2", "--set=model.name=cnn"]
    processes.start("fedrs", "run", "--data", "archive", *options, "--out", "out").rejects("z.tif", "data.scale")


def test_a_pretrained_first_layer_is_adapted_to_other_bands(tiny_mae):
    def features(bands):
        settings = ("model.name=mae", f"model.weights={tiny_mae}", "data.image_size=64", f"data.band_count={bands}")
        config = small_config(None, "data.classes=['a', 'b']", *settings).changed("data", rgb_bands=None)
        return initial_model.build(config).frozen(grey.expand(1, bands, 64, 64))

    grey = torch.randn(1, 1, 64, 64)
    assert torch.allclose(features(13), features(3), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_onnx_runtime_agrees_with_pytorch(run, scenes, tiny_mae, tmp_path, masked):
    if masked:
        settings = ("model.name=mae", f"model.weights={tiny_mae}", "data.image_size=64", "patches.mask_ratio=0.5")
        simulator.run(small_config(scenes, *settings, "training.algorithm=fed3r"), run := tmp_path / "masked")
    model = fedrs.load_model(run)
    export.write_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    batch = torch.stack([model.read(scenes / name / "0.png") for name in images.CLASSES])
    (logits,) = session.run(None, {"images": batch.numpy()})
    np.testing.assert_allclose(logits, model(batch).detach(), rtol=1e-3, atol=1e-2)
    assert logits.argmax(axis=1).tolist() == [0, 1, 2]
    assert json.loads(session.get_modelmeta().custom_metadata_map["fedrs"])["classes"] == images.CLASSES


def test_inspect_reports_an_archive_and_suggests_a_config_that_works(processes, tmp_path):
    for name, number in [("Sea", 0), ("sea", 1), ("Forest", 0), ("Forest", 1)]:
        scene = samples.scene(name.title(), number, 40).transpose(2, 0, 1) * np.uint16(30)
        write_raster(tmp_path / "archive" / name / f"{number}.tif", np.concatenate([scene, scene[:2]]))
    shutil.copy(tmp_path / "archive" / "Sea" / "0.tif", tmp_path / "archive" / "Forest" / "copy.tif")
    (tmp_path / "archive" / "Sea" / "empty.png").touch()
    report = json.loads(processes.start("fedrs", "inspect", "archive", "--json").succeeds())
    assert (report["classes"], report["sizes"], report["bands"]) == ({"Forest": 3, "Sea": 2}, {"40x40": 5}, {"5": 5})
    assert report["duplicates"] == [["archive/Forest/copy.tif", "archive/Sea/0.tif"]]
    assert [entry["path"] for entry in report["skipped"]] == ["archive/Sea/empty.png"]
    assert "5 images in 2 classes" in inspection.describe(report)

    (tmp_path / "suggested.toml").write_text(
        report["suggested_config"] + "[stations]\ncount = 1\n[training]\nrounds = 1"
    )
    config = resolved(configs.load(tmp_path / "suggested.toml"))
    assert (config.data.channels, config.data.scale) == (5, [0, 4000])  # The brightest band of Sea is near 125 x 30.
    assert simulator.run(config, tmp_path / "out")["images"] == 5
