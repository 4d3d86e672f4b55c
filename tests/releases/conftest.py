import io
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack

import pytest

from tests.support.processes import PATIENCE_S
from tests.support.tools import ROOT

COMMITS = {1: "f4691c9", 2: "c8e21a4"}
PACKAGE_FOLDERS = ("proto", "common", "server", "client", "data_server")


class OldProcess(subprocess.Popen):
    def ends(self, status=0):
        said = self.communicate(timeout=PATIENCE_S)[0]
        assert self.returncode == status, said
        return said


@pytest.fixture
def release(tmp_path):
    """Start Python on a release's own source, from git's history, as in `release(1, "-c", script, cwd=...)`."""

    def start(number, *arguments, cwd):
        command = ["git", "-C", ROOT, "archive", COMMITS[number], "fedrs", *PACKAGE_FOLDERS]
        if (archive := subprocess.run(command, capture_output=True)).returncode:
            pytest.skip(f"needs the commit {COMMITS[number]}: run `git fetch --unshallow`")
        if not (source := tmp_path / f"release-{number}").exists():
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as contents:
                contents.extractall(source, filter="data")
        path = os.pathsep.join(str(source / folder) for folder in (".", *PACKAGE_FOLDERS))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, *map(str, arguments)]
        process = stack.enter_context(OldProcess(command, cwd=cwd, env=os.environ | {"PYTHONPATH": path}, **pipes))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start
