import shutil
import stat
from datetime import timedelta

import pytest

from fedrs_common import kits, logs
from fedrs_common.authority import Authority
from fedrs_common.errors import InputError
from fedrs_common.kits import Party, Role

STATION = Party(Role.STATION, 0)


def test_keys_are_private_and_the_authority_key_is_in_no_kit(federation):
    home = federation().home
    keys = list(home.rglob("key.pem"))
    assert len({key.read_bytes() for key in keys}) == len(keys) == 3 + 3 + 1
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}


@pytest.mark.parametrize(
    ("file", "message"), [("cert.pem", "another authority"), ("key.pem", "does not belong to its certificate")]
)
def test_a_kit_of_mixed_parts_is_explained(tmp_path, file, message):
    for name in ("ours", "theirs"):
        Authority.create().issue(STATION, tmp_path / name, "127.0.0.1:1").save()
    shutil.copy(tmp_path / "theirs" / file, tmp_path / "ours")
    with pytest.raises(InputError, match=message):
        kits.load(tmp_path / "ours")


def test_an_expired_kit_is_explained(tmp_path):
    Authority.create().issue(STATION, tmp_path / "kit", "127.0.0.1:1", life=timedelta(hours=-1)).save()
    with pytest.raises(InputError, match="get a new kit"):
        kits.load(tmp_path / "kit")


def test_text_from_a_user_cannot_forge_a_log_line():
    assert logs.printable("Forêt\n2026 ERROR \x1b[2J") == "Forêt\\n2026 ERROR \\x1b[2J"
