"""Every command follows the one rule for its outputs, and writes only what their endings promise."""

import shutil

import pytest
from click.testing import CliRunner

from fedrs import cli
from fedrs_common import outputs
from tests.support import images
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

RELEASES = ROOT / "tests" / "releases"
RUN = RELEASES / "1" / "finished"
COMMANDS = {
    "x.csv": ("predict", RUN, "scenes", "--out"),
    "x.tif": ("predict", RUN, "scenes/Sea/0.png", "--out"),
    "x.onnx": ("export", RUN, "--out"),
    "x.html": ("report", RUN, "--out"),
    "x.svg": ("report", RUN, "--out"),
    "x.png": ("inspect", "tags.csv", "--picture"),
}


@pytest.fixture
def fedrs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images.write_folder(tmp_path / "scenes", 3)
    rows = (f"scenes/{name}/{n}.png,{name};Land\n" for name in images.CLASSES for n in range(3))
    (tmp_path / "tags.csv").write_text("path,labels\n" + "".join(rows))

    def run(*arguments, status=0):
        result = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_file_and_neither_a_changed_nor_a_foreign_one(fedrs, tmp_path, name):
    command, out = COMMANDS[name], tmp_path / name
    out.write_text("mine")
    assert "no record of writing it" in fedrs(*command, name, status=2)
    assert out.read_text() == "mine"
    out.unlink()
    for _ in range(2):
        fedrs(*command, name)
    out.write_bytes(edited := out.read_bytes() + b"mine")
    assert "has been changed since" in fedrs(*command, name, status=2)
    assert out.read_bytes() == edited


@pytest.mark.parametrize(
    "arguments",
    [
        ("report", RUN, "--out", "x.csv"),
        ("report", RUN, "--tensorboard", "events", "--out", "x"),
        ("report", RUN, "--tensorboard", "x.csv"),
        ("inspect", "tags.csv", "--picture", "x.jpg"),
        ("export", RUN, "--out", "x.pt"),
        ("partition", "scenes", "--scheme", "iid", "--out", "x.zip"),
        ("kit", "request", "1", "--out", "x.csr"),
        ("init", "x.toml", "--set", "model.name=cnn"),
        ("simulate", "--data", "sample", "--set", "model.name=cnn", "--out", "x.safetensors"),
        ("bench", "algorithms-small", "--data", "sample", "--out", "x.csv"),
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_an_ending_that_is_not_that_of_the_output_is_refused_and_nothing_is_written(fedrs, tmp_path, arguments):
    said = fedrs(*arguments, status=2)
    assert "must end in" in said or "would be a folder" in said
    assert {path.name for path in tmp_path.iterdir()} == {"scenes", "tags.csv"}


def test_a_picture_that_nobody_asked_for_leaves_a_users_file_and_does_not_stop_the_inspection(fedrs, tmp_path):
    (tmp_path / "fedrs-samples.png").write_text("mine")
    assert '"picture": null' in fedrs("inspect", "tags.csv", "--json")
    assert (tmp_path / "fedrs-samples.png").read_text() == "mine"


def test_a_study_loses_neither_the_tables_of_an_earlier_release_nor_one_that_was_edited(fedrs, tmp_path):
    shutil.copytree(RELEASES / "2" / "study", tmp_path, dirs_exist_ok=True)
    command, table = ("bench", "study.toml", "--data", "sample", "--out", "folder"), tmp_path / "folder" / "results.csv"
    table.write_text("edited before the upgrade")
    assert "results.csv" in fedrs(*command).splitlines()[-1]
    (earlier,) = tmp_path.glob("folder/earlier-results-*/results.csv")
    assert (earlier.read_text(), outputs.obstacle(table)) == ("edited before the upgrade", None)
    table.write_text("edited since")
    assert "Wrote results.md, results.tex" in fedrs(*command)
    assert table.read_text() == "edited since"


def test_a_renewed_kit_keeps_what_else_was_in_its_folder(fedrs, tmp_path):
    fedrs("init", ".", "--set", "model.name=cnn", "--set", "stations.count=2")
    kit = tmp_path / "kits" / "station-1"
    (kit / "notes.txt").write_text("mine")
    before = (kit / "cert.pem").read_text()
    fedrs("kit", "renew", 1)
    assert ((kit / "notes.txt").read_text(), (kit / "cert.pem").read_text() != before) == ("mine", True)
