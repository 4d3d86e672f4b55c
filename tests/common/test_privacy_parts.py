import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_client.work import clipping
from fedrs_common.config.sections import Compression, Privacy
from fedrs_common.errors import InputError
from fedrs_common.privacy import masks, noise, shamir
from fedrs_common.privacy.graph import Graph, threshold
from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import Tensors, layout_of, norm
from fedrs_common.wire import codecs
from fedrs_common.wire.chunks import PayloadError
from tests.support.processes import small_config

CHANGE = "change/delta/w"
RNG = np.random.default_rng(0)


def ring_for(arrays, members, codec="quantized", scale=1.0, hide_sizes=False):
    return Ring(layout_of(arrays), members, codec, [scale], finer=hide_sizes, hide_sizes=hide_sizes)


@given(st.binary(min_size=32, max_size=32))
def test_any_three_of_five_shares_rebuild_a_secret_and_two_do_not(secret):
    shares = shamir.split(secret, [0, 3, 17, 134, 99_999], threshold=3)
    for count in (2, 3):
        for chosen in itertools.combinations(shares.items(), count):
            assert (shamir.combine(dict(chosen)) == secret) == (count == 3)


def test_the_threshold_is_above_two_thirds_and_at_least_three():
    assert [threshold(members) for members in (1, 3, 4, 6, 9, 10)] == [3, 3, 3, 5, 7, 7]


@pytest.mark.parametrize(("size", "neighbourhood"), [(3, 3), (10, 10), (31, 31), (135, 45), (1000, 61)])
def test_the_graph_is_symmetric_and_sparse_when_large(size, neighbourhood):
    graph = Graph(range(size), os.urandom(32))
    assert {len(graph.neighbourhood(station)) for station in range(size)} == {neighbourhood}
    assert all(0 in graph.neighbourhood(peer) for peer in graph.neighbourhood(0))
    assert graph.threshold > 2 * neighbourhood / 3


@pytest.mark.parametrize(("members", "bits"), [(3, 8), (10, 8), (11, 16), (2730, 16), (2731, 32)])
def test_the_ring_follows_from_the_cohort_and_cannot_overflow(members, bits):
    arrays = Tensors({CHANGE: np.tile(np.float32([1e9, -1e9]), 2500) / 1e6})
    ring = ring_for(arrays, members)
    wire = ring.shrink(arrays, RNG)
    assert wire[CHANGE].dtype.itemsize * 8 == bits
    total = ring.expand(wire.map(lambda array: np.multiply(array, members, dtype=array.dtype)))
    assert total[CHANGE][:2] == pytest.approx([24 * members, -24 * members])
    assert ring.observed(total, members) == (pytest.approx([1000]), 1.0)


def test_buffers_and_counts_are_never_clipped():
    arrays = Tensors({"buffer/var": np.float32([50.0]), "count/images": np.asarray(123_456)})
    decoded = ring_for(arrays, 10).expand(ring_for(arrays, 10).shrink(arrays, RNG))
    assert (decoded["buffer/var"], decoded["count/images"]) == (50, 123_456)
    with pytest.raises(PayloadError, match="'buffer/var' is too large"):
        ring_for(arrays, 10).shrink(arrays * 1e12, RNG)


def test_a_transposed_tensor_is_masked_like_any_other():
    arrays = Tensors({"statistic/x": np.zeros((3, 4)).T})
    wire = ring_for(arrays, 3).shrink(arrays, RNG)
    masks.apply(wire, [(os.urandom(32), 1)])
    assert wire["statistic/x"].all()


def test_noise_is_gaussian_and_never_the_same():
    like = Tensors(w=np.zeros((301, 301), np.float32))
    first, second = (noise.gaussian(like, 3.0)["w"] for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((0, 3), abs=0.07)
    assert np.mean(np.abs(first) > 6) == pytest.approx(0.0455, abs=0.005)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


@given(
    st.sampled_from(["lossless", "fp16", "quantized", "ring"]),
    st.sampled_from([1e-3, 1, 1e6, np.nan]),
    st.integers(0, 99),
)
def test_the_bound_holds_for_the_update_as_it_is_decoded(codec, scale, seed):
    rng = np.random.default_rng(seed)
    update = Tensors({CHANGE: (rng.normal(size=70_000) * scale).astype(np.float32)})
    if codec == "ring":
        coder = ring_for(update, 10, scale=0.002, hide_sizes=True)
    else:
        coder = codecs.for_answers(layout_of(update), Compression(codec=codec), finer=True)
    length = norm(coder.expand(clipping.encode(update, coder, rng, Privacy(clip=0.5), 1)))
    assert length <= 0.5
    assert length == pytest.approx(0 if np.isnan(scale) else min(0.5, norm(update)), rel=0.03)


@pytest.mark.parametrize("masked", [False, True])
def test_noise_at_stations_is_sized_for_the_fewest_survivors(masked):
    update, privacy = (
        Tensors({CHANGE: np.zeros(50_000, np.float32)}),
        Privacy(noise_multiplier=2.0, noise_at="stations"),
    )
    fewest = 7 if masked else 1
    coder = (
        ring_for(update, 10, "lossless", 0.004, True)
        if masked
        else codecs.for_answers(layout_of(update), Compression())
    )
    total = sum(coder.expand(clipping.encode(update, coder, RNG, privacy, fewest)) for _ in range(fewest))
    assert total[CHANGE].std() == pytest.approx(2.0, rel=0.03)


MASKS, DP = "privacy.secure_aggregation=true", ("training.algorithm=feddp", "data.test_path=test")


@pytest.mark.parametrize(
    ("assignments", "reason"),
    [
        ([MASKS, "compression.codec=topk"], "masks cannot hide"),
        ([MASKS, "stations.per_round=2"], "needs 3 updates"),
        ([MASKS, "stations.count=10", "stations.drop=4"], "needs 7 updates"),
        ([MASKS, "stations.count=135", "stations.drop=30"], "neighbours must survive"),
        ([MASKS, "stations.per_round=2", "stations.over_select=1"], "needs 3 updates"),
        (["privacy.epsilon=3", "training.algorithm=scaffold"], "does not cover scaffold"),
        (["training.algorithm=feddp"], "data.test_path"),
        ([*DP, "model.name=resnet18"], "model.norm = 'group'"),
        ([*DP, "compression.codec=topk"], "into later rounds"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_reason(assignments, reason):
    with pytest.raises(InputError, match=reason):
        small_config("sample", *assignments)
