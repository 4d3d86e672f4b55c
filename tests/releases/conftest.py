import io
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack

import pytest

from tests.support.processes import PATIENCE_S
from tests.support.tools import ROOT

RELEASE_1 = "f4691c9"
PACKAGE_FOLDERS = ("proto", "common", "server", "client", "data_server")


@pytest.fixture(scope="session")
def source_of_release_1(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE_1, "fedrs", *PACKAGE_FOLDERS], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE_1}: run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release-1")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as contents:
        contents.extractall(folder, filter="data")
    return folder


class OldProcess(subprocess.Popen):
    def ends(self, status=0):
        said = self.communicate(timeout=PATIENCE_S)[0]
        assert self.returncode == status, said
        return said


@pytest.fixture
def release_1(source_of_release_1):
    """Start Python on release 1's own source, as in `release_1("-m", "fedrs_client", cwd=...)`."""
    path = os.pathsep.join(str(source_of_release_1 / folder) for folder in (".", *PACKAGE_FOLDERS))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

    def start(*arguments, cwd):
        command = [sys.executable, *map(str, arguments)]
        process = stack.enter_context(OldProcess(command, cwd=cwd, env=os.environ | {"PYTHONPATH": path}, **pipes))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start
