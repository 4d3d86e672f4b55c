"""Whatever is damaged in a run folder is named with its cure, or made up for."""

import json
import shutil

import pytest

import fedrs
from fedrs.output import comparison
from fedrs.simulation import simulator
from fedrs_common import storage, tensor_file
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.training import model_file
from fedrs_server import migrations
from fedrs_server.store import checkpoints
from fedrs_server.store.run_folder import RunFolder
from tests.releases.test_stored_files import FIXTURES
from tests.support.processes import small_config


def config(rounds):
    return small_config("sample", "data.limit_per_class=3", "data.image_size=16", f"training.rounds={rounds}")


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    simulator.run(config(3), folder := tmp_path_factory.mktemp("intact"))
    return folder


@pytest.fixture
def run(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "run")


def replace(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("rounds.jsonl", b'{"round"', b'\xff"round"'),
        ("rounds.jsonl", b'"attempts"', b'"attemptz"'),
        ("state/facts.sqlite", b'"cohort"', b'"cohorz"'),
        ("state/facts.sqlite", b"SQLite format", b"SQLitz format"),
        ("state/run.json", b'"run_id"', b'"run_iz"'),
        ("state/facts.sqlite", b'"down",', b"1234567"),
    ],
)
def test_a_damaged_file_is_named_before_any_round(run, name, old, new):
    replace(run / name, old, new)
    with pytest.raises(DamagedFileError, match=rf"{name} is damaged.*Restore it"):
        simulator.run(config(4), run)
    assert checkpoints.files(run / "state")[0].name == "checkpoint-00000003.safetensors"


def test_a_summary_that_lacks_a_key_is_named(run, tmp_path):
    replace(run / "summary.json", b'"bytes"', b'"bytez"')
    with pytest.raises(DamagedFileError, match=r"summary\.json is damaged"):
        comparison.write([run], tmp_path / "out.html")


@pytest.mark.slow
def test_no_flipped_bit_in_a_header_changes_what_is_read(run):
    file = run / "model.safetensors"
    content, (tensors, header) = file.read_bytes(), tensor_file.read(file, model_file.FORMAT)
    for place in range(8 + int.from_bytes(content[:8], "little")):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 7]) + content[place + 1 :])
        try:
            read, said = tensor_file.read(file, model_file.FORMAT)
        except DamagedFileError:
            continue
        assert (read.keys(), {key: said[key] for key in header}) == (tensors.keys(), header)


@pytest.mark.parametrize("change", [(rb"\"round\": 3", rb"\"round\": 7"), (rb"\"tally", rb"\"tallx")])
def test_a_checkpoint_with_a_damaged_header_is_passed_over_even_if_it_has_no_hash(run, tmp_path, change):
    for folder in (run, shutil.copytree(FIXTURES / "halfway" / "run", tmp_path / "release-1")):
        replace(checkpoints.files(folder / "state")[0], *change)
        migrations.upgrade(folder, RunFolder(folder).facts)
        assert RunFolder(folder).restore().progress.round == 2


@pytest.mark.parametrize("change", [(rb"\"reader", rb"\"readex"), (rb"\"image_size\": 16", rb"\"image_size\": 36")])
def test_a_model_of_release_1_with_a_damaged_header_is_refused(tmp_path, change):
    replace(file := shutil.copytree(FIXTURES / "finished", tmp_path / "run") / "model.safetensors", *change)
    with pytest.raises(InputError, match="Restore it from a copy"):
        fedrs.load_model(file)


def test_a_reader_is_told_which_version_it_has(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"format": 1, "key": 5}))
    stored = storage.read_json(tmp_path / "old.json", 3)
    assert (stored, stored.format) == ({"key": 5}, 1)
