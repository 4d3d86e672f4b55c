"""`fedrs inspect` recognises masks, polygons, label rasters and tags, and its config reads them as it stands."""

import tomllib

import numpy as np
import pytest
import rasterio
from PIL import Image
from shapely import Point, box

import fedrs
from fedrs.datasets import inspection
from fedrs.predict import evaluation, maps
from fedrs_common.config import parse
from fedrs_common.dataset.resolve import resolved
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from tests.support.images import noise, write_raster
from tests.support.labels import write_pair, write_scene, write_vectors

FEATURES = [("forest", box(0, 0, 30, 96)), ("water", box(30, 0, 96, 96))]
VALUES = (np.indices((96, 96))[1] >= 30).astype(np.uint8)


def masks(root):
    write_pair(root / "train", "a", Image.fromarray(VALUES))


def polygons(root):
    write_scene(root / "scenes/a.tif")
    write_vectors(root / "fields.gpkg", FEATURES)


def label_raster(root):
    write_scene(root / "a.tif")
    write_raster(root / "survey.tif", VALUES[None])


@pytest.mark.slow
@pytest.mark.parametrize("write", [masks, polygons, label_raster])
def test_pixels_are_counted_by_class_and_the_suggestion_deals(tmp_path, write):
    write(tmp_path / "data")
    report = inspection.inspect(tmp_path / "data", picture=tmp_path / "samples.png")
    assert (report["task"], [report["pixels"][name] for name in report["classes"]]) == ("segment", [2880, 6336])
    text = "\n".join(inspection.describe(report))
    assert "6,336 pixels" in text
    assert str(tmp_path / "samples.png") in text
    assert Image.open(report["picture"]).width > 500
    config = resolved(parse(tomllib.loads(report["suggested_config"])))
    assert config.classes == list(report["classes"])
    assert sum(map(len, partition.deal(config))) == report["chips"]


def test_tags_are_counted(tmp_path):
    for name in "ab":
        Image.new("RGB", (16, 16), "red").save(tmp_path / f"{name}.png")
    (tmp_path / "tags.csv").write_text("path,tags\na.png,road;sea\nb.png,sea\n")
    report = inspection.inspect(tmp_path / "tags.csv", picture=tmp_path / "samples.png")
    assert (report["images"], report["classes"]) == (2, {"road": 1, "sea": 2})
    assert tomllib.loads(report["suggested_config"])["data"]["task"] == "multilabel"


@pytest.mark.slow
def test_points_beside_an_aerial_picture_train_a_classifier(tmp_path):
    values = noise(3, 20, 110, "uint8", side=320)
    values[:, :, 160:] += 120
    places = [(x, y) for x in range(2, 32, 4) for y in range(2, 32, 4)]
    points = [("forest" if x < 16 else "sand", Point(x, y)) for x, y in places]
    write_vectors(tmp_path / "survey.geojson", points, "EPSG:4326")
    config = tomllib.loads(inspection.inspect(write_raster(tmp_path / "a.tif", values, pixel_m=1))["suggested_config"])
    config["data"]["image_size"] = 16
    training = {"rounds": 2, "batch_size": 8, "lr": 0.01}
    assert fedrs.simulate({**config, "stations": {"count": 1}, "training": training}).summary["accuracy"] == 1


@pytest.mark.parametrize("scene", ["a.tif", "scenes/a.tif"])
def test_a_table_of_points_is_found_among_other_tables(tmp_path, scene):
    write_scene(tmp_path / scene)
    (tmp_path / "weather.csv").write_text("day,rain\n1,3\n")
    (tmp_path / "plots.csv").write_text("lat,lon,crop\n45.152,9.002,rice\n45.146,9.009,rice\n45.147,9.003,reed\n")
    report = inspection.inspect(tmp_path)
    assert tomllib.loads(report["suggested_config"])["data"]["labels"] == str(tmp_path / "plots.csv")
    assert "has 3 points: 2 of rice, 1 of reed" in report["findings"][0]
    with pytest.raises(InputError, match=r"holds labels, and no image\. Give SCENES --labels"):
        inspection.inspect(tmp_path / "plots.csv")


@pytest.mark.slow
@pytest.mark.parametrize("as_polygons", [False, True])
def test_the_suggestion_gives_a_map_that_equals_the_labels_value_for_value(tmp_path, as_polygons):
    is_pond = (np.indices((192, 192)) // 32).sum(axis=0) % 3 == 0
    scene = write_raster(tmp_path / "data/a.tif", noise(3, 0, 50, "uint8", side=192) + np.uint8(160) * is_pond)
    if as_polygons:
        ponds = [("pond", box(x, y, x + 32, y + 32)) for y, x in 32 * np.argwhere(is_pond[::32, ::32])]
        labels, truth = write_vectors(tmp_path / "data/ponds.gpkg", ponds), is_pond
    else:
        truth = np.where(is_pond, np.uint8(80), np.uint8(10))
        labels = write_raster(tmp_path / "data/cover.tif", truth[None])
    config = tomllib.loads(inspection.inspect(tmp_path / "data")["suggested_config"])
    config["data"]["image_size"] = 32
    solved = {"model": {"name": "cnn", "frozen": True, "pretrained": False}, "training": {"algorithm": "fed3r"}}
    fedrs.simulate({**config, **solved, "stations": {"count": 1}}, out=tmp_path / "run")
    model = fedrs.load_model(tmp_path / "run")
    maps.write_map(model, scene, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as result:
        assert np.mean(result.read(1) == truth) > 0.9
    assert all(own["images"] for own in evaluation.evaluate(model, tmp_path / "run", scene, labels)["classes"])


def test_a_choice_between_files_is_left_to_the_user(tmp_path):
    polygons(tmp_path)
    other = write_vectors(tmp_path / "other.gpkg", FEATURES, field="kind")
    with pytest.raises(InputError, match="Choose one with --labels"):
        inspection.inspect(tmp_path)
    assert list(inspection.inspect(tmp_path, other, "kind")["classes"]) == ["forest", "water"]
