import os

import numpy as np
import pytest

from fedrs_common.errors import InputError
from fedrs_common.privacy import masks, rotation
from fedrs_common.privacy.gauge import Gauge
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.privacy.narrow_ring import NarrowRing
from fedrs_common.privacy.sketches import ChangeSketches
from fedrs_common.tensors import Tensors, layout_of, summed
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import BIT_PLANES, PayloadError
from tests.support.processes import small_config

LARGE, SMALL = "change/delta/large", "change/control/small"
RNG = np.random.default_rng(0)
NARROW = ("privacy.secure_aggregation=true", "compression.codec=quantized", "compression.masked_bits=4")


def cohort(members):
    """Changes with heavy tails, in two tensors whose units differ by six orders."""
    rng = np.random.default_rng(1)
    return [
        Tensors(
            {
                LARGE: (rng.standard_t(3, (300, 201)) * 1e-3).astype("f4"),
                SMALL: (rng.standard_t(3, 999) * 1e3).astype("f4"),
                "count/images": np.asarray(100 + station),
                "buffer/var": np.float32([50.5]),
            }
        )
        for station in range(members)
    ]


def rms(array):
    return float(np.sqrt(np.mean(np.square(array, dtype="f8"))))


def true_scales(updates):
    return [rms(summed(updates)[name]) / len(updates) for name in (LARGE, SMALL)]


def ring_for(updates, *, bits=4, growth=1.0, finer=False, round=1, scales=None):
    """For a sum that is `growth` times as large as expected."""
    scales = [scale / growth for scale in true_scales(updates)] if scales is None else scales
    return NarrowRing(layout_of(updates[0]), len(updates), bits, scales, finer=finer, seed=0, round=round)


def unmasked_sum(ring, updates):
    """By way of masks, packing and chunks."""
    keys, arrived = [os.urandom(32) for _ in updates], []
    for station, update in enumerate(updates):
        wire = ring.of_station(station).shrink(update, RNG)
        masks.apply(wire, [(keys[station], 1)])
        arrived.append(ring.unpacked(chunks.decode(chunks.encode(ring.packed(wire), compress=False), ring.layout)))
    total = summed(arrived)
    masks.apply(total, [(key, -1) for key in keys])
    return total


def opened(ring, updates):
    return ring.opened(unmasked_sum(ring, updates), range(len(updates)))


def error_of(total, updates, name=LARGE):
    exact = summed(updates)[name]
    return rms(total[name] - exact) / rms(exact)


@pytest.mark.parametrize("size", [1, 2, 7, 1000, 65_537])
def test_a_rotation_keeps_lengths_spreads_a_spike_and_can_be_undone(size):
    spike = np.zeros(size, "f4")
    spike[size // 2] = 1
    turned = rotation.rotated(spike, "test")
    assert size <= turned.size <= 1.02 * size + 1
    assert np.linalg.norm(turned) == pytest.approx(1)
    assert np.abs(turned).max() <= 1.42 / np.sqrt(turned.size)
    assert rotation.restored(turned, size, "test") == pytest.approx(spike, abs=1e-6)


@pytest.mark.parametrize(("members", "asked", "bits"), [(3, 4, 4), (10, 4, 4), (10, 5, 5), (17, 4, 5), (70, 7, 9)])
def test_a_sum_has_the_error_of_its_rounding_and_the_rest_of_it_is_exact(members, asked, bits):
    updates = cohort(members)
    ring = ring_for(updates, bits=asked)
    result = opened(ring, updates)
    assert ring.layout[BIT_PLANES].shape[0] == bits
    # Each station's error is uniform over one step. The large tensor gives 6% of its precision to the small one.
    step = 1.06 * 5.7 * 2 ** ((asked - 4) / 2) / 2 ** (bits - 1)
    assert error_of(result.total, updates) == pytest.approx(step * np.sqrt(members / 12), rel=0.03)
    assert error_of(result.total, updates, SMALL) < error_of(result.total, updates) / 2
    assert result.wrapped < 1e-4
    assert result.total["count/images"] == sum(100 + station for station in range(members))
    assert result.total["buffer/var"] == 50.5 * members


def test_an_answer_takes_its_bits_and_little_more_and_counts_as_float32_before_the_codec():
    updates = cohort(10)
    ring, weights = ring_for(updates), 300 * 201 + 999
    sent = chunks.encode(ring.packed(ring.of_station(0).shrink(updates[0], RNG)), compress=False)
    assert 4 < 8 * chunks.sent_size(sent) / weights < 4.2
    assert sum(map(chunks.raw_size, sent)) == pytest.approx(4 * weights, rel=0.01)


def test_the_errors_of_several_rounds_average_out():
    updates = cohort(3)
    totals = [opened(ring_for(updates, round=round), updates).total for round in range(16)]
    assert error_of(summed(totals) / 16, updates) == pytest.approx(error_of(totals[0], updates) / 4, rel=0.05)


def test_single_stations_may_wrap_if_their_sum_does_not():
    updates = cohort(10)
    updates[0][LARGE] += 1
    updates[1][LARGE] -= 1
    result = opened(ring_for(updates), updates)
    assert (result.wrapped, error_of(result.total, updates)) == pytest.approx((0, 0.69), abs=0.02)


def test_a_sum_without_its_dropouts_is_that_of_the_survivors():
    updates = cohort(10)
    assert error_of(opened(ring_for(updates), updates[:7]).total, updates[:7]) == pytest.approx(0.69, abs=0.03)


@pytest.mark.parametrize("growth", [1.7, 2.0, 3.0])
def test_the_reported_share_is_that_of_the_sums_which_did_wrap(growth):
    updates = cohort(10)
    ring = ring_for(updates, growth=growth)
    levels = sum(ring.rounded(update, station, RNG)[1] for station, update in enumerate(updates))
    truly = np.mean(np.abs(levels - ring._dither(range(10))) > 8)
    result = opened(ring, updates)
    assert result.wrapped == pytest.approx(truly, rel=0.4)
    assert result.spoilt == (growth == 3.0)


@pytest.mark.parametrize("growth", [5, 1e3, 1e30])
def test_a_sum_that_wraps_badly_gives_no_total_and_the_right_scales(growth):
    updates = cohort(10)
    result = opened(ring_for(updates, growth=growth), updates)
    assert (result.spoilt, result.total) == (True, {})
    assert result.scales == pytest.approx(true_scales(updates), rel=0.5)
    assert not opened(ring_for(updates, scales=result.scales), updates).spoilt


def test_changes_that_cancelled_still_fit_when_a_third_of_the_stations_drop_out():
    updates = cohort(10)
    mean = summed(updates)[LARGE] / 10
    for update in updates:
        update[LARGE] -= mean
    scales = opened(ring_for(updates), updates).scales
    assert opened(ring_for(updates, scales=scales), updates[:7]).wrapped < 1e-4


def test_scales_that_were_too_large_fall_halfway():
    updates = cohort(10)
    result = opened(ring_for(updates, growth=1 / 100), updates)
    assert result.scales == pytest.approx([10 * scale for scale in true_scales(updates)], rel=0.3)


def test_changes_of_zero_stay_near_zero():
    updates = [update.zeros() for update in cohort(3)]
    result = opened(ring_for(updates), updates)
    assert (result.scales, result.wrapped) == ([0, 0], 0)
    assert np.abs(result.total[LARGE]).max() < 1e-7


def test_stations_that_remember_know_what_they_added_and_no_wrap_is_let_through():
    updates = cohort(10)
    updates[0][LARGE] += 1
    updates[1][LARGE] -= 1
    ring, remembered = ring_for(updates, finer=True, growth=3), []
    for station, update in enumerate(updates):
        encoding = ring.of_station(station)
        remembered.append(encoding.expand(encoding.shrink(update, RNG)))
    assert ring.bits == 8
    assert error_of(opened(ring, updates).total, remembered) < 1e-3
    rarely = opened(ring_for(updates, finer=True, growth=6), updates)
    assert rarely.spoilt
    assert rarely.wrapped < 1e-3


def test_one_wrong_level_is_noticed():
    updates = cohort(3)
    ring = ring_for(updates)
    total = unmasked_sum(ring, updates)
    total[BIT_PLANES][1234] ^= 1
    with pytest.raises(PayloadError, match="check value"):
        ring.opened(total, range(3))


@pytest.mark.parametrize("scales", [[], [1.0], [1.0, np.nan], [1.0, np.inf], [1.0, -1.0]])
def test_terms_without_usable_scales_are_refused(scales):
    with pytest.raises(ProtocolError, match="scale for each tensor"):
        ring_for(cohort(3), scales=scales)


def test_a_gauge_finds_the_scales_from_a_few_numbers():
    updates = cohort(10)
    gauge = Gauge(ChangeSketches(layout_of(updates[0]), 0, 1), 10)
    assert sum(spec.size for spec in gauge.layout.values()) == 64 + 8 + 2 + 1
    assert opened(gauge, updates).scales == pytest.approx(true_scales(updates), rel=0.5)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["privacy.secure_aggregation=false"], "under masks"),
        (["compression.codec=fp16"], "quantized"),
        (["privacy.epsilon=8", "data.test_path=sample"], "void differential privacy"),
        (["training.algorithm=feddp", "data.test_path=sample"], "void differential privacy"),
        (["training.algorithm=fed3r", "model.frozen=true"], "trained updates"),
        (["compression.masked_bits=2"], "masked_bits"),
    ],
)
def test_what_a_narrow_ring_cannot_honour_is_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        small_config("sample", *NARROW, *settings)
