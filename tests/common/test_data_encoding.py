"""A class keeps its letters in any encoding that its file or `data.encoding` names, and is refused in any other."""

import tomllib

import pytest
from PIL import Image
from shapely import box

from fedrs.datasets import inspection
from fedrs.predict import evaluation
from fedrs.predict.classifier import load_model
from fedrs.simulation import simulator
from fedrs_common.config import parse
from fedrs_common.dataset.resolve import resolved
from fedrs_common.errors import InputError
from tests.support.labels import configured, write_scene, write_vectors
from tests.support.processes import small_config

CLASSES = ["Las", "Łąka"]
NAMES_THE_KEY = r"is not text in UTF-8\. Name its encoding in data\.encoding"


@pytest.fixture
def table(tmp_path):
    for number in range(24):
        Image.new("RGB", (16, 16), (number, 0, 0)).save(tmp_path / f"żyto {number}.png")
    rows = "".join(f"żyto {number}.png;{CLASSES[number % 2]}\r\n" for number in range(24))
    (tmp_path / "labels.csv").write_bytes(f"path;label\r\n{rows}".encode("cp1250"))
    return tmp_path / "labels.csv"


def shapefile(folder, encoding, cpg=None, code_page=0):
    write_scene(folder / "scene.tif")
    features = zip(CLASSES, (box(0, 0, 48, 96), box(48, 0, 96, 96)), strict=True)
    path = write_vectors(folder / "fields.shp", features, field="użytek", encoding=encoding)
    path.with_suffix(".cpg").unlink()
    if cpg is not None:
        path.with_suffix(".cpg").write_text(cpg)
    with path.with_suffix(".dbf").open("r+b") as dbf:
        dbf.seek(29)
        dbf.write(bytes([code_page]))
    return path


def classes_of(labels, **keys):
    return configured(labels.parent / "scene.tif", labels=labels, label_field="użytek", **keys).classes


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_a_table_in_a_code_page_is_refused_until_the_key_names_it(table, task):
    with pytest.raises(InputError, match=NAMES_THE_KEY):
        configured(table, task=task)
    assert configured(table, task=task, encoding="cp1250").classes == CLASSES


UNNAMED = [(None, 0), (None, 0x57), ("", 0), ("System", 0)]


@pytest.mark.parametrize(("cpg", "code_page"), UNNAMED)
def test_a_shapefile_that_names_no_encoding_is_utf8(tmp_path, cpg, code_page):
    assert classes_of(shapefile(tmp_path, "utf-8", cpg, code_page)) == CLASSES


@pytest.mark.parametrize(("cpg", "code_page"), UNNAMED)
def test_a_shapefile_in_an_unnamed_code_page_is_refused_until_the_key_names_it(tmp_path, cpg, code_page):
    path = shapefile(tmp_path, "cp1250", cpg, code_page)
    with pytest.raises(InputError, match=NAMES_THE_KEY):
        classes_of(path)
    assert classes_of(path, encoding="cp1250") == CLASSES


@pytest.mark.parametrize(
    ("encoding", "cpg", "code_page"), [("cp1250", "1250", 0x57), ("cp1250", None, 0xC8), ("utf-8", "UTF-8", 0)]
)
def test_the_encoding_that_a_shapefile_names_wins_over_the_key(tmp_path, encoding, cpg, code_page):
    assert classes_of(shapefile(tmp_path, encoding, cpg, code_page), encoding="cp1251") == CLASSES


def test_vectors_that_are_not_in_the_encoding_that_they_name_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Correct its \.cpg file"):
        classes_of(shapefile(tmp_path, "cp1250", "UTF-8"))
    path = write_vectors(tmp_path / "fields.geojson", [("Łąka", box(0, 0, 9, 9))], field="użytek")
    path.write_bytes(path.read_text("utf-8").encode("cp1250"))
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        classes_of(path)


@pytest.mark.slow
def test_inspect_suggests_the_encoding_that_it_was_given(table, tmp_path):
    for source in (table, shapefile(tmp_path / "shapes", "cp1250").parent):
        with pytest.raises(InputError, match=NAMES_THE_KEY):
            inspection.inspect(source, label_field=None if source == table else "użytek")
        suggested = inspection.inspect(source, encoding="cp1250")["suggested_config"]
        assert resolved(parse(tomllib.loads(suggested))).classes == CLASSES


@pytest.mark.slow
def test_a_run_under_way_gains_the_key_and_its_model_is_scored_on_such_a_table(table, tmp_path):
    content, run = table.read_bytes(), tmp_path / "run"
    table.write_text(content.decode("cp1250"), "utf-8")
    simulator.run(small_config(table, "stations.count=2", "training.rounds=1"), run)
    table.write_bytes(content)
    summary = simulator.run(small_config(table, "stations.count=2", "training.rounds=2", "data.encoding=cp1250"), run)
    assert (summary["rounds"], summary["classes"]) == (2, CLASSES)
    report = evaluation.evaluate(load_model(run), run, table, encoding="cp1250")
    assert (report["images"], report["trained_on"]) == (summary["test_images"], 24 - summary["test_images"])
