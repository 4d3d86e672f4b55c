import itertools
import random

import pytest

from fedrs_common.config import parse
from fedrs_common.errors import InputError, quoted
from fedrs_common.names import class_key, natural

DIFFERENT = [
    *("1-1", "11", "1.1", "-1", "1", "+1", "01", "1.0", "1.10", "1-11", "11-1", "111", "C+", "C-", "C", "C--", "<5m"),
    *(">5m", "5m", "<-5m", "10²", "102", "-10--5", "-10-5", "10-5", "zone -1", "zone 1", "-", "--", "-.5", ".5"),
]


def test_names_that_differ_in_meaning_stay_apart():
    assert len(set(map(class_key, DIFFERENT))) == len(DIFFERENT)


@pytest.mark.parametrize(
    "spellings",
    [
        ["Sea Lake", "sea_lake", "SeaLake", "sea-lake", " SEA - LAKE ", "_sea_lake_", "\uff33ea\xa0Lake"],
        ["class 1", "Class_1", "class-1", "class1", "class - 1"],
        ["10-20 m", "10_20m", "10 - 20 M"],
        ["CO₂", "co2"],
    ],
)
def test_spellings_of_one_name_match(spellings):
    assert len(set(map(class_key, spellings))) == 1


def test_names_that_differ_in_more_than_their_gaps_never_merge():
    merged = {}
    for name in map("".join, itertools.product("a12-_ .", repeat=4)):
        plain = name.replace("-", "").replace("_", "").replace(" ", "")
        assert merged.setdefault(class_key(name), plain) == plain


@pytest.mark.parametrize(
    "ordered",
    [
        ["-10", "-2", "-0.5", "0", "0.25", "0.5", "01", "1", "2", "10", "Forest"],
        ["class-1", "class-2", "class-10"],
        ["1.1.2", "1.1.10", "1.2.1", "1.10.1"],
        ["0-5 m", "5-10 m", "10-20 m"],
        ["t_-5", "t_-1", "t_3"],
    ],
)
def test_numbers_sort_by_value(ordered):
    assert all(natural(first) < natural(second) for first, second in itertools.pairwise(ordered))


def test_names_without_digits_sort_as_text():
    names = ["".join(random.Random(seed).choices("aAbé -_.(²", k=seed % 5)) for seed in range(500)]
    assert sorted(names, key=natural) == sorted(names)


@pytest.mark.parametrize("name", ["جنگل\u200cزدگی", "森\u3000林", "क्\u200dष"])
def test_an_error_names_a_class_as_it_was_typed(name):
    with pytest.raises(InputError, match=f"it lists '{name}' twice"):
        parse({"data": {"classes": [name, name]}})


@pytest.mark.parametrize("name", ["Forest\u200b", "a\nb", "\u202eb", "scenes\\u3000", "it's"])
def test_what_is_no_spelling_is_escaped_in_an_error(name):
    assert quoted(name) == repr(name)
