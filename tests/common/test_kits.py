import shutil
import stat
from datetime import UTC, datetime, timedelta

import pytest

from fedrs_common.credentials import authority, kits
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process import logs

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
    with pytest.raises(InputError, match=r"expired on .* `fedrs kit renew 0`"):
        kits.load(tmp_path / "kit")


def test_a_kit_whose_authority_has_expired_is_not_sent_to_be_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(authority, "AUTHORITY_LIFE", timedelta(hours=-1))
    Authority.create().issue(STATION, tmp_path / "kit", "127.0.0.1:1").save()
    with pytest.raises(InputError, match="`fedrs init`, as the authority has expired too"):
        kits.load(tmp_path / "kit")


def test_a_clock_that_is_behind_gives_the_status_that_systemd_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(authority, "CLOCK_SLACK", timedelta(hours=-1))
    Authority.create().issue(STATION, tmp_path / "kit", "127.0.0.1:1").save()
    with pytest.raises(FedrsError, match=r"not valid until .* Set the clock") as raised:
        kits.load(tmp_path / "kit")
    assert raised.value.exit_status == 1


@pytest.mark.parametrize(("days", "phrase"), [(-1, "expired on"), (1, "is valid until")])
def test_the_warning_tells_an_expired_kit_from_one_near_its_end(days, phrase):
    assert phrase in kits.expiry_warning("the coordinator", datetime.now(UTC) + timedelta(days=days))


def test_text_from_a_user_cannot_forge_a_log_line():
    assert logs.printable("Forêt\n2026 ERROR \x1b[2J") == "Forêt\\n2026 ERROR \\x1b[2J"
    assert logs.printable("a\u202eb\u2067c\u2028\x85\udc80") == "a\\u202eb\\u2067c\\u2028\\x85\\udc80"
    spelling = "جنگل\u200cزدگی 森\u3000林 10\xa0m"
    assert logs.printable(spelling) == spelling
