import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import fedrs
from fedrs.areas import class_map, patches
from tests.support.class_maps import NAMES, interpret, rows_of, write_map


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(class_map, "STRIP_PIXELS", 80)


def names_in(path):
    with rasterio.open(path) as result:
        names = dict(enumerate(json.loads(result.tags()["CLASSES"]))) | {result.nodata: "nodata"}
        return np.vectorize(names.get)(result.read(1))


@pytest.fixture
def dates():
    """A forest, in which a clearing, a speck, a doubtful lake, an unknown patch and a cloud appear."""
    before, after, confidence = np.ones((40, 40)), np.ones((40, 40)), np.full((40, 40), 90)
    after[1:11, 1:11], after[20:22, 1:5], after[20:30, 20:30], after[32:36, :5], after[38:] = 2, 2, 5, 9, 255
    confidence[20:30, 20:30] = 50
    write_map(Path("before.tif"), before, confidence=90)
    write_map(Path("after.tif"), after, NAMES | {9: "unknown"}, confidence, tags={"MIN_CONFIDENCE": 0.3})
    return "before.tif", "after.tif"


@given(arrays(np.int8, (12, 7), elements=st.integers(0, 2), fill=st.nothing()), st.integers(1, 12))
def test_a_patch_has_the_same_total_wherever_strips_cut_it(kinds, count):
    amounts, expected = np.arange(kinds.size).reshape(kinds.shape), np.zeros(kinds.shape)
    for kind in (1, 2):
        labels, _ = ndimage.label(kinds == kind)
        expected += np.bincount(labels.ravel(), amounts.ravel())[labels] * (labels > 0)
    found = patches.totals(np.array_split(range(12), count), lambda rows: (kinds[rows], [amounts[rows]]))
    assert np.array_equal(np.vstack([sums[labels, 0] for labels, sums in found]), expected)


@pytest.mark.parametrize(
    ("usual", "asked", "changed"), [(100, 0.6, 0), (70, 0.49, 0.2), (60, 0.36, 0.4), (30, 0.25, 0.4)]
)
def test_a_change_must_be_as_sure_as_the_maps_are_where_they_agree(usual, asked, changed):
    """The first patch has 0.49, as the mean of a sure half and a doubtful one. The others have 0.36 and 0.16."""
    after, confidence = np.ones((20, 20)), np.full((20, 20), usual)
    after[[0, 2, 4]], confidence[0], confidence[2], confidence[4] = 2, [10, 99] * 10, 60, 40
    write_map(Path("before.tif"), np.ones((20, 20)), confidence=confidence)
    write_map(Path("after.tif"), after, confidence=confidence)
    found = fedrs.change("before.tif", "after.tif", "change.tif")
    assert (found.min_confidence, found.changed) == (asked, changed)


def test_only_a_sure_and_large_difference_is_a_change(dates):
    found = fedrs.change(*dates, "change.tif")
    assert found.changes == {("forest", "crops"): 1}
    assert (found.stable, found.unknown, found.changed) == pytest.approx((12.92, 1.28, 1))
    names = names_in("change.tif")
    places = {(5, 5): "forest to crops", (15, 15): "stable forest", (39, 0): "nodata"}
    places |= dict.fromkeys([(20, 2), (25, 25), (33, 2)], "unknown")
    assert {place: names[place] for place in places} == places
    table = {row["class"]: (row["pixels"], float(row["hectares"])) for row in rows_of(Path("change.hectares.csv"))}
    assert (table["forest to crops"], table["crops to forest"]) == (("100", 1), ("0", 0))
    assert 'label="forest to crops"' in Path("change.qml").read_text()


@pytest.mark.parametrize(
    ("options", "to_crops", "to_water"),
    [
        ({"min_confidence": 0.45}, 1, 1),
        ({"min_confidence": 0.46}, 1, 0),
        ({"min_confidence": 0.82}, 0, 0),
        ({"min_patch": 0.08}, 1.08, 0),
        ({"min_patch": 1}, 1, 0),
        ({"min_patch": 1.01}, 0, 0),
        ({"min_confidence": 0, "min_patch": 0}, 1.08, 1),
    ],
)
def test_the_least_confidence_and_the_smallest_patch_can_be_set(dates, options, to_crops, to_water):
    found = fedrs.change(*dates, "change.tif", **options).changes
    assert [found.get(("forest", name), 0) for name in ("crops", "water")] == pytest.approx([to_crops, to_water])


def test_a_map_of_change_is_sampled_and_assessed_like_any_other(dates):
    fedrs.change(*dates, "change.tif")
    fedrs.sample("change.tif", "points.csv", count=1520)
    truth = {1: "Stable forest", 2: "forest to crops", 5: "forest_to_water", 9: "stable forest"}
    result = fedrs.assess("change.tif", interpret(Path("points.csv"), "after.tif", truth))
    hectares = {one["name"]: one["hectares"] for one in result["classes"]}
    assert hectares == pytest.approx({"stable forest": 13.12, "forest to crops": 1.08, "forest to water": 1})


def test_classes_are_matched_by_name_and_not_by_value(caplog):
    write_map(Path("before.tif"), np.full((5, 5), 1), {1: "forest", 2: "crops"})
    write_map(Path("after.tif"), np.full((5, 5), 2), {1: "Crops", 2: "Forest"})
    assert fedrs.change("before.tif", "after.tif", "change.tif")[:3] == (0.25, 0, {})
    assert "before.tif has no band of confidence" in caplog.text


def test_maps_of_many_bare_numbers_keep_them(caplog):
    before = np.arange(100, 120).repeat(20).reshape(20, 20)
    for name, values in {"before.tif": before, "after.tif": np.where(before == 119, 300, before)}.items():
        write_map(Path(name), values, {}, dtype="int16")
    assert fedrs.change("before.tif", "after.tif", "change.tif").changes == {("119", "300"): pytest.approx(0.2)}
    assert names_in("change.tif")[-2:, 0].tolist() == ["stable 118", "119 to 300"]
    assert "only before.tif has '119', and only after.tif has '300'" in caplog.text


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"crs": "EPSG:32633"}, "grids: their CRSs are EPSG:32632 and EPSG:32633"),
        ({"values": np.ones((40, 41))}, "grids: they have 40x40 and 41x40 pixels"),
        ({"left": 5}, "grids: their corners are up to 0.5 pixels apart.* -te 500000 4999600 500400 5000000 -ts 40 40"),
        ({"names": {1: "forest", 2: "crops", 5: "snow"}}, "only before.tif has 'water', and only other.tif has 'snow'"),
        ({"names": {}}, "different legends"),
    ],
)
def test_maps_of_different_grids_or_legends_are_named(dates, other, message):
    write_map(Path("other.tif"), **{"values": np.ones((40, 40))} | other)
    with pytest.raises(fedrs.InputError, match=message):
        fedrs.change("before.tif", "other.tif", "change.tif")
    assert not Path("change.tif").exists()


def test_an_input_is_not_replaced_even_if_fedrs_wrote_it(dates):
    fedrs.change(*dates, "change.tif")
    for out in ("change.tif", "change.tiff"):
        with pytest.raises(fedrs.InputError, match=r"would replace the files of change\.tif"):
            fedrs.change("change.tif", "change.tif", out)
