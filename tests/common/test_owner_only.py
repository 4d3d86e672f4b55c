"""Folders of state are closed to the machine's other users."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fedrs_client.store.state_folder import StateFolder
from fedrs_common import owner_only
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import PATIENCE_S, small_config

# As a pod's user, in a volume that root owns and that is open to the pod's group.
IN_A_VOLUME = """
import os, pathlib, sys
from fedrs_common import owner_only
os.setgid(10001), os.setuid(10001), os.umask(0o022)
volume = pathlib.Path(sys.argv[1])
(volume / "old").mkdir()
with owner_only.folder(volume):
    (volume / "new").mkdir()
    (volume / "file").touch()
"""


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "claimed",
    [lambda path: StateFolder(path, 0).claimed(), lambda path: RunFolder(path).claimed(small_config("sample"))],
)
def test_a_new_folder_is_closed_and_so_is_an_open_one_at_its_next_use(tmp_path, claimed):
    for _ in range(2):
        with claimed(tmp_path / "folder"):
            assert mode(tmp_path / "folder") == 0o700
        (tmp_path / "folder").chmod(0o755)


@pytest.mark.parametrize(("given", "only"), [(0o1777, None), (0o755, ["old"])])
def test_a_folder_that_others_use_stays_open_and_what_fedrs_has_in_it_is_closed(tmp_path, given, only):
    for name in ("old", "other"):
        (tmp_path / name).touch()
    tmp_path.chmod(given)
    with owner_only.folder(tmp_path, only=only):
        (tmp_path / "new").touch()
    assert [mode(path) for path in (tmp_path, tmp_path / "old", tmp_path / "new")] == [given, 0o600, 0o600]
    assert mode(tmp_path / "other") == (0o644 if only else 0o600)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to run as another user")
def test_in_a_volume_that_another_user_owns_the_contents_are_closed():
    with tempfile.TemporaryDirectory() as name:
        volume = Path(name)
        os.chown(volume, 0, 10001)
        volume.chmod(0o2775)
        (volume / "lost+found").mkdir(mode=0o770)
        command = [sys.executable, "-c", IN_A_VOLUME, volume]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=True)
        assert [mode(volume / entry) & 0o777 for entry in ("", "old", "new", "file")] == [0o775, 0o700, 0o700, 0o600]
        assert not done.stderr
