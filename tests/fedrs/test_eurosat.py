import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest

from fedrs.datasets import eurosat
from fedrs_common.errors import FedrsError


@pytest.fixture
def mirror(tmp_path):
    for name in ("Forest", "River"):
        (tmp_path / "source" / "EuroSAT_RGB" / name).mkdir(parents=True)
        (tmp_path / "source" / "EuroSAT_RGB" / name / f"{name}_1.jpg").write_text(name)
    shutil.make_archive(tmp_path / "served" / "set", "zip", tmp_path / "source")
    (tmp_path / "home").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        digest = hashlib.sha256((tmp_path / "served" / "set.zip").read_bytes()).hexdigest()
        yield f"http://127.0.0.1:{server.server_port}", digest
        server.shutdown()


def test_a_verified_download_becomes_a_folder_of_class_folders(mirror, tmp_path):
    eurosat.download(tmp_path / "home" / "eurosat", f"{mirror[0]}/set.zip", mirror[1])
    assert (tmp_path / "home" / "eurosat" / "River" / "River_1.jpg").read_text() == "River"
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["eurosat"]


@pytest.mark.parametrize(("file", "message"), [("set.zip", "so it is not used"), ("gone.zip", "404")])
def test_a_failed_download_leaves_nothing(mirror, tmp_path, file, message):
    with pytest.raises(FedrsError, match=message):
        eurosat.download(tmp_path / "home" / "eurosat", f"{mirror[0]}/{file}")
    assert not list((tmp_path / "home").iterdir())


def test_a_download_past_the_limit_is_stopped(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(eurosat, "_LARGEST", 100)
    with pytest.raises(FedrsError, match="more than 100 bytes"):
        eurosat.download(tmp_path / "home" / "eurosat", f"{mirror[0]}/set.zip", mirror[1])
    assert not list((tmp_path / "home").iterdir())


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_shown_the_progress(mirror, tmp_path, monkeypatch, capsys, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path / "home")
    eurosat.download(Path("eurosat"), f"{mirror[0]}/set.zip", mirror[1])
    assert ("100%" in capsys.readouterr().err) == terminal
    assert Path("eurosat", "Forest", "Forest_1.jpg").is_file()
