"""A file that fedrs did not write, or that was changed since, stays."""

import shutil
from pathlib import Path

import pytest

from fedrs_common import outputs
from fedrs_common.errors import InputError


@pytest.fixture
def out(tmp_path):
    outputs.write_text(tmp_path / "here" / "out.csv", "first")
    return tmp_path / "here" / "out.csv"


def test_our_own_file_is_replaced_also_after_its_folder_was_copied(out, tmp_path):
    for path in (out, shutil.copytree(out.parent, tmp_path / "copy") / out.name):
        outputs.require_free(path, ".csv")
        outputs.write_text(path, "second")
        assert path.read_text() == "second"


def test_a_changed_file_and_a_copy_under_another_name_stay(out):
    copy = shutil.copy(out, out.with_name("kept.csv"))
    out.write_text("first,mine")
    for path, why in ((out, "has been changed since"), (copy, "no record of writing it")):
        before = path.read_text()
        with pytest.raises(InputError, match=f"{why}.* Move or delete it"):
            outputs.require_free(path)
        with pytest.raises(InputError, match=why):
            outputs.write_text(path, "second")
        assert path.read_text() == before


def test_a_change_during_the_work_stays(out):
    def work():
        with outputs.replacing(out) as draft:
            draft.write_text("second")
            out.write_text("mine")

    with pytest.raises(InputError, match="has been changed"):
        work()
    assert {path.name: path.read_text() for path in out.parent.glob("*out.csv*")} == {"out.csv": "mine"}


def test_edits_that_are_still_in_a_geopackages_journal_are_a_change(out):
    Path(f"{out}-wal").touch()
    assert outputs.obstacle(out) is None
    Path(f"{out}-wal").write_text("an edit")
    assert "has been changed" in outputs.obstacle(out)


def test_an_empty_file_is_replaced_and_a_link_or_a_folder_is_not(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("nowhere")
    (tmp_path / "folder").mkdir()
    assert [outputs.obstacle(tmp_path / name) is None for name in ("empty", "link", "folder")] == [True, False, False]


def test_after_a_kill_before_the_rename_and_a_torn_line_the_file_is_still_ours(out, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", kill)
        with pytest.raises(KeyboardInterrupt):
            outputs.write_text(out, "second")
    with (out.parent / outputs.LIST).open("a") as file:
        file.write('{"format": 1, "na')
    for text in ("third", "fourth"):
        outputs.write_text(out, text)
    assert out.read_text() == "fourth"


def test_a_list_that_cannot_be_added_to_loses_no_output(tmp_path, caplog):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / outputs.LIST).symlink_to("notes")
    outputs.write_text(tmp_path / "out.csv", "first")
    assert [(tmp_path / name).read_text() for name in ("out.csv", "notes")] == ["first", "mine"]
    assert "cannot record" in caplog.text


@pytest.mark.parametrize(
    ("name", "why"),
    [("x.txt", "must end in .csv"), ("out.csv/x.csv", "exists as a file"), ("x" * 250 + ".csv", "too long a name")],
)
def test_a_place_that_cannot_take_the_file_is_refused_at_once(out, name, why):
    with pytest.raises(InputError, match=why):
        outputs.require_free(out.parent / name, ".csv")


def test_a_folder_may_have_a_dot_in_its_name_but_not_a_files_ending(tmp_path):
    outputs.require_folder(tmp_path / "alpha-0.5")
    with pytest.raises(InputError, match="would be a folder"):
        outputs.require_folder(tmp_path / "curves.PNG")


def test_a_folder_that_looks_empty_can_be_filled(out):
    out.unlink()
    with outputs.new_folder(out.parent) as draft:
        (draft / "new").touch()
    assert [path.name for path in out.parent.iterdir()] == ["new"]
