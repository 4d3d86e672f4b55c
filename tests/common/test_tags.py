"""Several labels an image, for `multilabel`."""

import numpy as np
import pytest
from PIL import Image

from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue, tags
from fedrs_common.imagery.reader import Reader
from tests.support.labels import configured

TAGS = [("forest", "road"), ("forest",), ("forest", "water"), (), ("forest", "road", "water"), ("road",)]
CLASSES = ["forest", "road", "water"]


@pytest.fixture
def table(tmp_path):
    def write(header, rows):
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "labels.csv"

    for number in range(len(TAGS)):
        Image.new("RGB", (16, 16), (number, 0, 0)).save(tmp_path / f"{number}.png")
    return write


def in_one_cell(separator):
    return "path,label", [f'{n}.png,"{separator.join(tags)}"' for n, tags in enumerate(TAGS)]


def labels_of(path, **keys):
    config = configured(path, task="multilabel", **keys)
    (share,) = partition.deal(config)
    examples = [item.example(Reader.of(config), config.classes) for item in share.train + share.held_out]
    return [tuple(np.compress(label, config.classes)) for _, label in sorted(examples, key=lambda one: one[0].max())]


@pytest.mark.parametrize(
    "form",
    [
        *map(in_one_cell, [";", " ", ", ", "|"]),
        ("path,labels", [f'{n}.png,"{list(tags)}"' for n, tags in enumerate(TAGS)]),
        ("path,label", [f"{n}.png,{tag}" for n, tags in enumerate(TAGS) for tag in tags or [""]]),
        (
            "image,forest,road,water",
            [f"{n},{','.join(str(int(c in tags)) for c in CLASSES)}" for n, tags in enumerate(TAGS)],
        ),
    ],
)
def test_every_form_of_table_gives_the_same_tags(table, form):
    assert labels_of(table(*form)) == TAGS


def cells(heading, *labels):
    return f"path,{heading}", [f'{n}.png,"{label}"' for n, label in enumerate(labels)]


def test_a_column_headed_tags_is_parted_at_its_spaces(table):
    path = table(*cells("tags", "haze primary", "clear primary water", "cloudy", "bare_ground clear"))
    assert labels_of(path) == [
        ("haze", "primary"),
        ("clear", "primary", "water"),
        ("cloudy",),
        ("bare_ground", "clear"),
    ]


@pytest.mark.parametrize(
    ("classes", "tagged"),
    [
        (["bare soil", "forest", "road"], [("bare soil", "forest"), ("forest", "road"), ("bare soil",)]),
        (["bare soil forest", "forest road", "bare soil"], [("bare soil forest",), ("forest road",), ("bare soil",)]),
    ],
)
def test_spaces_that_may_part_tags_are_refused_until_the_classes_are_listed(table, classes, tagged):
    path = table(*cells("label", "bare soil forest", "forest road", "bare soil"))
    with pytest.raises(InputError, match=r"line 4: 'bare soil' may be one tag or several.*data\.classes"):
        labels_of(path)
    assert labels_of(path, classes=classes) == tagged


@pytest.mark.parametrize("mark", ["_", "-", "+", " / "])
def test_listed_classes_are_parted_at_any_mark(table, mark):
    assert labels_of(table(*in_one_cell(mark)), classes=CLASSES) == TAGS


@pytest.mark.parametrize(
    "rows",
    [
        ['0.png,"Beaches, dunes;forest road"', "1.png,forest;road"],
        ['0.png,"Beaches, dunes"', "0.png,forest road", "1.png,forest", "1.png,road"],
    ],
)
def test_a_table_that_parts_its_tags_otherwise_keeps_the_spaces_and_commas_of_names(table, rows):
    assert labels_of(table("path,label", rows)) == [("Beaches, dunes", "forest road"), ("forest", "road")]


def test_an_image_is_dealt_by_its_rarest_tag(table):
    items = catalogue.dealt_images(configured(table(*in_one_cell(";")), task="multilabel"))
    assert [item.class_name for item in items] == ["road", "forest", "water", "", "water", "road"]


def test_aliases_merge_tags_and_unlisted_ones_leave_the_image_in(table):
    path = table(*in_one_cell(";"))
    assert labels_of(path, aliases={"water": "road"})[2::2] == [("forest", "road")] * 2
    assert labels_of(path, classes=["forest", "water"])[4:] == [("forest", "water"), ()]


def test_a_side_with_no_labels_at_all_is_not_taken_for_negatives(table, caplog):
    path = table("path,label,split", ["0.png,a;b,train", "1.png,b,train", "2.png,,train", "3.png,,test"])
    assert labels_of(path) == [("a", "b"), ("b",), ()]
    assert "3.png: line 5 of labels.csv gives it no label" in caplog.text


def test_folders_may_name_several_tags(tmp_path):
    for number, names in enumerate(TAGS[:3]):
        (tmp_path / "+".join(names)).mkdir()
        Image.new("RGB", (16, 16), (number, 0, 0)).save(tmp_path / "+".join(names) / "0.png")
    assert labels_of(tmp_path) == TAGS[:3]


def test_classify_names_the_task_to_set(table):
    path = table(*in_one_cell(";"))
    with pytest.raises(InputError, match=r"Set data\.task = 'multilabel'"):
        configured(path, task="classify")
    catalogue.check(path)  # A station does not know the task yet.


@pytest.mark.parametrize("odd", ["sea;sea", "sea;", ";sea", "sea; sea"])
def test_a_repeated_tag_or_a_spare_separator_makes_no_class_of_its_own(odd):
    assert tags.in_cells(["forest;road", odd], ()) == {"forest;road": ("forest", "road"), odd: ("sea",)}


def test_a_sign_that_ends_a_name_parts_nothing():
    found = tags.in_cells(["a+b", "a", "b", "b+b", "a+"], ())
    assert (found["a+b"], found["b+b"], found["a+"]) == (("a", "b"), ("b",), ("a+",))
