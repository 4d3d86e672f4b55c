import pytest

from tests.support.processes import SMALL


@pytest.fixture
def init(processes, tmp_path):
    """Run `fedrs init`, and return its folder."""

    def run(*options):
        processes.start("fedrs", "init", "federation", *(f"--set={s}" for s in SMALL), *options).succeeds()
        return tmp_path / "federation"

    return run
