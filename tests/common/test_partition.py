from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_common.config.sections import Stations
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition, schemes
from tests.support import images
from tests.support.processes import small_config

SCHEMES = ["iid", "dirichlet", "ds1", "ds2", "ds3"]


def counts(scheme, stations, sizes, seed=0):
    return schemes.counts(Stations(count=stations, partition=scheme), np.array(sizes), np.random.default_rng(seed))


def dealt(*assignments):
    return partition.deal(small_config("sample", "stations.count=5", *assignments))


@pytest.mark.slow
@given(st.sampled_from(SCHEMES), st.integers(1, 12), st.lists(st.integers(1, 60), min_size=2, max_size=12))
def test_a_scheme_deals_every_image_or_is_refused(scheme, stations, sizes):
    try:
        matrix = counts(scheme, stations, sizes)
    except InputError:
        assert scheme in ("dirichlet", "ds2", "ds3")
    else:
        assert matrix.sum(axis=0).tolist() == sizes
        assert matrix.min() >= 0


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_image_is_in_one_share_and_the_test_images_are_always_the_same(scheme):
    shares = dealt(f"stations.partition={scheme}")
    names = Counter(item.name for share in shares for item in share.train + share.held_out)
    assert len(names) == sum(names.values()) == 640
    held_out = {item.name for share in shares for item in share.held_out}
    assert held_out == {item.name for share in dealt("stations.count=2") for item in share.held_out}
    assert set(Counter(name.partition("/")[0] for name in held_out).values()) == {16}
    assert held_out != {item.name for share in dealt("seed=1") for item in share.held_out}


def test_ds1_is_even_by_class_and_by_station():
    matrix = counts("ds1", 10, [83] * 21)
    assert np.ptp(matrix) == 1
    assert np.ptp(matrix.sum(axis=1)) <= 1


def test_ds2_takes_four_fifths_from_two_classes():
    matrix = np.sort(counts("ds2", 10, [800] * 21), axis=1)
    assert matrix[:, -2:].sum(axis=1) / matrix.sum(axis=1) == pytest.approx(0.8, abs=0.02)


def test_ds3_gives_five_classes():
    assert (counts("ds3", 10, [80] * 21) > 0).sum(axis=1).tolist() == [5] * 10


@pytest.mark.parametrize(("scheme", "stations"), [("ds2", 3), ("ds3", 4)])
def test_a_scheme_that_would_leave_classes_out_is_refused(scheme, stations):
    with pytest.raises(InputError, match=r"Change stations\.count"):
        counts(scheme, stations, [80] * 21)


def test_more_stations_than_images_is_refused():
    with pytest.raises(InputError, match="Use fewer stations"):
        dealt("data.limit_per_class=2", "stations.count=9")


def test_ready_made_folders_go_to_stations_in_natural_order(tmp_path):
    for name, classes in (("site_10", ["Sea"]), ("site_2", ["Forest", "Desert"])):
        images.write_folder(tmp_path / name, 5, classes)
    first, second = partition.deal(small_config(tmp_path, "stations.count=2", "stations.partition=folders"))
    assert {item.class_name for item in first.train} == {"Forest", "Desert"}
    assert {item.class_name for item in second.train + second.held_out} == {"Sea"}


def test_listed_classes_select_from_a_larger_folder():
    assert {item.class_name for s in dealt("data.classes=['Sea', 'Forest']") for item in s.train} == {"Sea", "Forest"}
    with pytest.raises(InputError, match="Did you mean 'Forest'"):
        dealt("data.classes=['Sea', 'Forrest']")
