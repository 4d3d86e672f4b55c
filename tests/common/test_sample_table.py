"""Tables of samples, as people save them."""

import numpy as np
import pytest

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue, sample_table
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.trained import Trained
from tests.support.spectra import DATES, rows, write_table

CLEAN = "label,ndvi_1,ndvi_2,ndvi_3\nrice,0.1,,0.5\nwheat,-0.25,0.75,\n"


def configured(path, *settings):
    usual = ["data.columns=ndvi_*", "data.scale=[-1, 1]", "stations.count=1"]
    return resolved(assemble(data=str(path), assignments=[*usual, *settings]))


def read(tmp_path, text, *settings):
    (tmp_path / "samples.csv").write_text(text)
    config = configured(tmp_path, *settings)
    examples = (item.example(Reader.of(config), config.classes) for item in catalogue.dealt_images(config))
    return {config.classes[label]: (pixels.ravel() / 65535 * 2 - 1).round(3).tolist() for pixels, label in examples}


def keys(path, *settings):
    return {Trained().identify(item).content for item in catalogue.dealt_images(configured(path, *settings))}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN + "Checked in May\nTotal,-0.15,0.75,0.5\n",
        "\ufeffClass;NDVI_1;NDVI_2;NDVI_3\r\nrice;0,1;NA;0,5\r\n;;;\r\nwheat;-0,25;0,75;#N/A\r\n",
        "Fields of 2021\n\nid\tlabel\tndvi_1\tndvi_2\tndvi_3\tnote\n"
        "1\trice\t1e-1\tnan\t.5\tby a road\n2\twheat\t\u22120.25\t0.75\n",
        ",ndvi_1,ndvi_2,ndvi_3,label\n0,0.1,,0.5,rice\n,ndvi_1,ndvi_2,ndvi_3,label\n1,-0.25,0.75,inf,wheat\n2,0.3,0.3,0.3,\n",
    ],
)
def test_gaps_are_filled_however_the_table_was_saved(tmp_path, text):
    assert read(tmp_path, text) == {"rice": [0.1, 0.3, 0.5], "wheat": [-0.25, 0.75, 0.75]}


def test_a_fill_that_the_config_names_is_a_gap_and_any_column_may_have_the_labels(tmp_path):
    text = CLEAN.replace(",,", ",-9999,").replace("label", "crop")
    assert read(tmp_path, text, "data.nodata=-9999", "data.label_field=Crop")["rice"] == [0.1, 0.3, 0.5]


def test_a_gap_is_filled_from_its_own_quantity_alone(tmp_path):
    text = "label,red_jan,nir_jan,red_feb,nir_feb,red_mar,nir_mar\na,0.1,0.9,,,0.3,0.5\nb,0,0,0,0,0,0\n"
    assert read(tmp_path, text, "data.columns=*_*")["a"] == [0.1, 0.9, 0.2, 0.7, 0.3, 0.5]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["0_B4", "0_B8", "1_B4", "1_B8"], [[0, 2], [1, 3]]),
        (["B04_2021-03-01", "B04_2021-04-01", "B08_2021-03-01"], [[0, 1], [2]]),
        (["ndvi1", "ndvi2", "slope", "marsh_1", "margin_1"], [[0, 1], [2], [3], [4]]),
        (["ndvi_1", "ndvi_10", "ndvi_2"], [[0, 2, 1]]),
        (["vv_apr", "vv_feb", "vv_January", "vv_mar"], [[2, 1, 3, 0]]),
        (["vv_oct", "vv_dec", "vv_feb"], [[0, 1, 2]]),
        (["vv_20-01-2021", "vv_05-02-2021", "vv_25-02-2021"], [[0, 1, 2]]),
    ],
)
def test_columns_that_differ_only_in_their_dates_are_one_series(names, expected):
    assert sample_table.series(tuple(names)) == expected


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (CLEAN.replace("0.75", "cloud"), [], r"samples.csv, line 3: 'ndvi_2' is 'cloud'.*Empty the cell"),
        (CLEAN.replace("0.75", "0,75,0"), [], r"line 3: the row has more cells than the header"),
        (CLEAN.replace("0.75", '"1,250"'), [], r"'1,250', whose comma may part thousands or decimals"),
        (CLEAN.replace("label", "crop"), [], r"no column called label or class.*data.label_field.*it has crop"),
        (CLEAN.replace("ndvi", "evi"), [], r"no column that matches 'ndvi_\*'.*evi_1"),
        (CLEAN.replace("ndvi_3", "NDVI_2"), [], r"2 columns called 'ndvi_2'"),
        (CLEAN, ["data.columns=['ndvi_1', 'ndvi_4']"], r"no column 'ndvi_4'"),
        (CLEAN.replace("rice", "1").replace("wheat", "2"), ["data.columns=*"], r"takes 'label'.*has the labels"),
        (CLEAN.partition("\n")[2], [], r"no column that matches.*It has rice, 0.1"),
        (CLEAN, ["model.name=cnn"], r"cnn takes images, and data.columns a table"),
        (CLEAN, ["data.chip_size=32"], r"data.chip_size would have no effect on a table"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_cure(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, *settings)


@pytest.mark.parametrize("preset", [None, "pixels"])
def test_a_table_of_samples_with_no_columns_named_asks_for_them(tmp_path, preset):
    with pytest.raises(InputError, match=r"holds samples and no images.*data\.columns"):
        resolved(assemble(preset=preset, data=str(write_table(tmp_path / "fields.csv", rows(9)))))


@pytest.mark.parametrize("settings", [["data.columns=ndvi_*", "data.scale=1"], [f"data.columns={DATES}"]])
def test_a_coordinator_with_no_table_needs_the_columns_and_their_scale(settings):
    with pytest.raises(InputError, match=r"must list its headings, and data\.scale"):
        resolved(assemble(assignments=["data.classes=['a', 'b']", *settings]))


def test_a_row_is_known_again_whatever_its_place_its_label_its_number_and_the_runs_columns(tmp_path):
    records = rows(30)
    first = write_table(tmp_path / "first.csv", records)
    moved = [[number, *own[:0:-1], "seen", f"x{own[0]}"] for number, own in enumerate(records[::-1] + records[:5])]
    second = write_table(tmp_path / "second.csv", moved, ["field_id", *DATES[::-1], "note", "class"], delimiter=";")
    assert len(keys(first)) == 30
    assert keys(first) == keys(second) == keys(first, f"data.columns={DATES[:3]}")


def test_copies_count_once_and_a_row_keeps_its_side_when_others_come(tmp_path):
    def sides(records):
        (share,) = partition.deal(configured(write_table(tmp_path / "samples.csv", records)))
        return [sorted(item.values for item in side) for side in (share.train, share.held_out)]

    train, held_out = sides(rows(60))
    assert sides(rows(60) * 2) == [train, held_out]
    more = sides(rows(40, seed=1) + rows(60))
    assert set(train) < set(more[0])
    assert set() < set(held_out) < set(more[1])


def test_places_dates_and_codes_are_not_suggested_as_values_and_a_date_with_no_value_is(tmp_path):
    text = "plot_id,lon,year,class,crop_code,b_1,b_2,b_3,slope,note\n7,3.5,2021,rice,11,,0.2,0.3,4,\n"
    (tmp_path / "samples.csv").write_text(text)
    (table,) = sample_table.found_in(tmp_path, "utf-8")
    assert table.numeric_columns() == ["b_1", "b_2", "b_3", "slope"]


def test_a_ready_made_split_is_kept(tmp_path):
    records = [[*own, "test" if number < 7 else "train"] for number, own in enumerate(rows(30))]
    (share,) = partition.deal(configured(write_table(tmp_path / "a.csv", records, ["label", *DATES, "split"])))
    assert sorted(item.line for item in share.held_out) == list(np.arange(7) + 2)
