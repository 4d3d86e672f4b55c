import pytest

from fedrs_common.errors import DamagedFileError
from fedrs_common.facts import Facts


@pytest.fixture
def facts(tmp_path):
    return Facts(tmp_path / "facts.sqlite")


def test_changes_that_are_made_together_are_seen_together_or_never(facts):
    names, others = facts.table("names", str), Facts(facts.path).table("names", str)
    with facts.together():
        names.put("Kiruna", 3)
        with facts.together():
            names.put("Matera", 1)
        assert others.all() == {}
    assert others.all() == {1: "Matera", 3: "Kiruna"}

    def fail_half_way():
        with facts.together():
            names.delete(3)
            raise KeyError

    with pytest.raises(KeyError):
        fail_half_way()
    assert names.get(3) == "Kiruna"


def test_a_deleted_value_is_in_no_file_after_scrubbing(facts, tmp_path):
    names = facts.table("names", str)
    for name in ("Kiruna", "Kiruna" * 2000):
        names.put(name)
    names.delete()
    assert any(b"Kiruna" in file.read_bytes() for file in tmp_path.iterdir())
    facts.scrub()
    assert not any(b"Kiruna" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_value_of_another_type_is_reported_as_damage(facts):
    facts.table("steps", str).put("many")
    with pytest.raises(DamagedFileError, match=r"facts\.sqlite is damaged \(steps"):
        facts.table("steps", int).get()
