"""The contributions that a standing federation of release 2 kept can be rolled back to."""

import shutil
from contextlib import closing

from fedrs_server import migrations
from fedrs_server.store.run_folder import RunFolder
from tests.releases.test_release_2 import FIXTURES


def test_a_stored_contribution_gains_the_counts_that_its_station_declared(tmp_path):
    folder = RunFolder(shutil.copytree(FIXTURES / "standing" / "run", tmp_path / "run"))
    with closing(folder.facts):
        migrations.upgrade(folder.path, folder.facts)
        kept = folder.kept.of(0)
    assert (kept.declared.digest, len(kept.declared.class_counts)) == (kept.digest, len(kept.classes))
