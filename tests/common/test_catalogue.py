"""Each way of laying out an archive gives the same images and classes as its clean twin, or the named error."""

import shutil
import unicodedata

import pytest

from fedrs.simulation import simulator
from fedrs_common.dataset import test_sets
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from tests.support import images
from tests.support.processes import small_config

CLASSES = "data.classes=['Forêt Dense', 'Sea']"
CLEAN = [("Forêt Dense", f"{n}.png") for n in range(3)] + [("Sea", f"{n}.png") for n in range(3)]
ROWS = [(f"{name}/{file}", name) for name, file in CLEAN]


@pytest.fixture
def archive(tmp_path):
    images.write_folder(tmp_path / "archive", 3, ["Forest", "Sea"])
    (tmp_path / "archive" / "Forest").rename(tmp_path / "archive" / "Forêt Dense")
    return tmp_path / "archive"


def found(source, *settings):
    config = small_config(None, CLASSES, *settings)
    items = catalogue.matched(catalogue.images(source, config), config, source)
    return sorted((item.class_name, item.path.name) for item in items)


def test_wrappers_subfolders_links_and_litter_change_nothing(archive, tmp_path, caplog):
    (archive / "Sea" / "2021" / "june").mkdir(parents=True)
    (archive / "Sea" / "1.png").rename(archive / "Sea" / "2021" / "june" / "1.png")
    (archive / "Sea" / "2021").rename(tmp_path / "elsewhere")
    (archive / "Sea" / "2021").symlink_to(tmp_path / "elsewhere")
    (archive / "Sea" / "loop").symlink_to(archive / "Sea")
    for litter in (
        ".DS_Store",
        "Sea/Thumbs.db",
        "Sea/0.png.aux.xml",
        "Sea/.ipynb_checkpoints/0.png",
        "__MACOSX/Sea/0.png",
    ):
        (archive / litter).parent.mkdir(parents=True, exist_ok=True)
        (archive / litter).write_text("litter")
    (tmp_path / "download" / "EuroSAT").mkdir(parents=True)
    (tmp_path / "download" / "EuroSAT" / "2750").symlink_to(archive)
    assert found(tmp_path / "download") == CLEAN
    assert not caplog.text


def test_a_station_with_one_class_in_subfolders_is_not_taken_for_a_wrapper(archive, tmp_path):
    shutil.copytree(archive / "Sea", tmp_path / "site" / "sea" / "2021")
    assert found(tmp_path / "site") == CLEAN[3:]


@pytest.mark.parametrize(
    "spelling", ["forêt_dense", "FORÊTDENSE", unicodedata.normalize("NFD", "Forêt Dense"), "Woods"]
)
def test_class_names_match_however_they_are_spelled(archive, spelling):
    (archive / "Forêt Dense").rename(archive / spelling)
    assert found(archive, "data.aliases={woods = 'forêt dense'}") == CLEAN


def test_an_unknown_class_names_a_file_and_the_cure(archive):
    (archive / "Sea").rename(archive / "Seas")
    with pytest.raises(InputError, match=r"'Seas' \(as in .*0\.png\).*Did you mean 'Sea'.*data\.aliases"):
        found(archive)


def test_what_is_not_used_is_named(archive):
    (archive / "preview.png").touch()
    (archive / "Sea" / "scene.hdf").touch()
    assert [path.name for path, _ in catalogue.listing(archive).skipped] == ["preview.png", "scene.hdf"]


@pytest.mark.parametrize("other", ["test", "Val"])
def test_a_ready_split_is_kept(tmp_path, other):
    images.write_folder(tmp_path / "set" / "train", 4)
    images.write_folder(tmp_path / "set" / other, 3, first=4)
    config = small_config(tmp_path)
    shares = partition.deal(config)
    assert [item.path.parts[-3] for share in shares for item in share.train] == ["train"] * 12
    assert [item.path.parts[-3] for share in shares for item in share.held_out] == [other] * 9
    assert len(test_sets.images(config, tmp_path)) == 9


def lines(separator, rows=ROWS, header=("path", "label")):
    return [separator.join(row) for row in [header, *rows] if row]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\n".join(lines(",")), "utf-8"),
        ("\r\n".join(["Scenes of 2024;", ";", *lines(";"), ";", ""]), "utf-8-sig"),
        ("\r\n".join(["sep=;", *lines(";", header=("File Name", "Class"))]), "cp1252"),
        ("\r\n".join(lines("\t", [(path.replace("/", "\\"), label) for path, label in ROWS])), "utf-16"),
        (
            "\n\n".join(lines(", ", [(label, "", f'"{path}"') for path, label in ROWS], ("label", "notes", "path"))),
            "utf-8",
        ),
        (unicodedata.normalize("NFD", "\n".join(lines(",", ROWS + ROWS[:1], header=None))), "utf-8"),
    ],
)
def test_a_table_reads_as_spreadsheets_save_it(archive, text, encoding):
    (archive / "labels.CSV").write_bytes(text.encode(encoding))
    assert found(archive / "labels.CSV", f"data.encoding={encoding.removesuffix('-sig')}") == CLEAN


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Sea/0.png,", "line 8: the row of Sea/0.png has no label"),
        ("Sea/0.png,Forêt Dense", "line 8: Sea/0.png is 'Forêt Dense' here and 'Sea' above"),
        ("Sea/0.png,Sea,lake", "more cells than the header"),
        ('Sea/0.png,"Sea\nSea/1.png,Sea', "quote left open"),
    ],
)
def test_a_doubtful_row_is_an_error_that_names_its_line(archive, row, message):
    (archive / "labels.csv").write_text("\n".join([*lines(","), row]))
    with pytest.raises(InputError, match=message):
        found(archive / "labels.csv")


@pytest.mark.slow
def test_a_table_trains_as_its_folders_do_and_a_changed_file_is_noticed(archive, tmp_path):
    def weights(data, out, rounds):
        config = small_config(data, "stations.count=2", f"training.rounds={rounds}")
        return simulator.run(config, tmp_path / out)["weights_sha256"]

    (archive / "labels.csv").write_text("\n".join(lines(",", ROWS[::-1])))
    assert weights(archive, "folders", 1) == weights(archive / "labels.csv", "table", 1)
    unchanged = weights(archive, "folders", 2)
    images.write_folder(tmp_path / "new", 3, ["Desert"])
    shutil.copytree(tmp_path / "new" / "Desert", archive / "Sea", dirs_exist_ok=True)
    assert weights(archive / "labels.csv", "table", 2) != unchanged
