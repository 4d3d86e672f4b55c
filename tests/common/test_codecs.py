import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_common.config.sections import Compression
from fedrs_common.tensors import Tensors, layout_of, sha256
from fedrs_common.wire import chunks, codecs, versions
from fedrs_common.wire.chunks import PayloadError

CODECS = ["none", "lossless", "fp16", "quantized", "topk"]
CHANGE = "change/delta/w"


def answer(seed, size, scale=1.0):
    rng = np.random.default_rng(seed)
    return Tensors(
        {
            CHANGE: (rng.standard_t(4, size) * scale).astype(np.float32),
            "buffer/var": rng.random(200, np.float32) * 50,
            "statistic/gram": rng.normal(size=200),
            "count/images": np.asarray(seed),
        }
    )


def through_the_wire(codec, arrays, seed=0):
    encoded = chunks.encode(codec.shrink(arrays, np.random.default_rng(seed)), compress=True)
    return codec.expand(chunks.decode(encoded, codec.layout)), chunks.sent_size(encoded)


def uplink(name, arrays, **settings):
    return codecs.for_answers(layout_of(arrays), Compression(codec=name, **settings))


@pytest.mark.slow
@given(
    st.sampled_from(CODECS),
    st.sampled_from([codecs.for_answers, codecs.for_parts]),
    st.integers(0, 1000),
    st.sampled_from([0, 1, 127, 128, 5000, 70_000]),
    st.sampled_from([0.0, 1e-20, 1e-4, 1.0, 1e20]),
)
def test_a_round_trip_stays_within_the_codecs_error_and_leaves_exact_tensors_alone(name, direction, seed, size, scale):
    arrays = answer(seed, size, scale)
    codec = direction(layout_of(arrays), Compression(codec=name))
    decoded, _ = through_the_wire(codec, arrays, seed)
    assert layout_of(decoded) == layout_of(arrays)
    assert all(np.array_equal(decoded[key], arrays[key]) for key in arrays if key != CHANGE)
    values = arrays[CHANGE].astype(float)
    rms, largest = (np.sqrt(np.mean(values**2)), np.abs(values).max()) if size >= 128 else (0, 0)
    allowed = {
        codecs.Exact: 0,
        codecs.Half: largest / 1024,
        codecs.Quantized: 4.001 * rms,
        codecs.Grid: 0.126 * rms,
        codecs.TopK: largest and np.quantile(np.abs(values), 0.96) + largest / 1024,
    }
    assert np.abs(decoded[CHANGE] - values).max(initial=0) <= allowed[type(codec)]


@pytest.mark.slow
@given(st.sampled_from(CODECS), st.integers(0, 100), st.data())
def test_a_damaged_payload_is_refused_or_decodes_to_the_expected_layout(name, seed, data):
    arrays = answer(seed, 3000)
    codec = uplink(name, arrays)
    (chunk,) = chunks.encode(codec.shrink(arrays, np.random.default_rng(0)), compress=name != "none")
    piece = data.draw(st.sampled_from(chunk.slices))
    at = data.draw(st.integers(0, len(piece.data) - 1))
    piece.data = piece.data[:at] + data.draw(st.sampled_from([b"", b"\xff" + piece.data[at + 1 :], piece.data]))
    piece.packing = data.draw(st.sampled_from([piece.packing, 0, 1, 2, 9]))
    piece.crc32 = zlib.crc32(piece.data)  # As a faulty sender would, so that the unpacker itself is tested.
    try:
        decoded = codec.expand(chunks.decode([chunk], codec.layout))
    except PayloadError:
        return
    assert layout_of(decoded) == layout_of(arrays)


@pytest.mark.slow
def test_quantising_is_unbiased_and_takes_about_a_bit_a_weight():
    arrays = Tensors({CHANGE: answer(0, 70_000)[CHANGE]})
    trials = [through_the_wire(uplink("quantized", arrays), arrays, seed) for seed in range(100)]
    error, single = (
        np.mean([t[CHANGE] for t, _ in trials], axis=0) - arrays[CHANGE],
        trials[0][0][CHANGE] - arrays[CHANGE],
    )
    assert error.std() == pytest.approx(single.std() / 10, rel=0.1)
    assert trials[0][1] * 8 / 70_000 < 1.1


def test_topk_keeps_its_share():
    arrays = answer(0, 10_000)
    assert np.count_nonzero(through_the_wire(uplink("topk", arrays, keep=0.02), arrays)[0][CHANGE]) == 200


@given(st.sampled_from(CODECS), st.integers(0, 100), st.sampled_from([0.0, 1e-3, 1e3]))
def test_a_difference_rebuilds_the_next_version_exactly(name, seed, drift):
    old = answer(seed, 3000)
    codec, rng = codecs.for_parts(layout_of(old), Compression(codec=name)), np.random.default_rng(0)
    held = codec.shrink(old, rng)
    new = codec.shrink({**old, CHANGE: old[CHANGE] + answer(seed + 1, 3000, drift)[CHANGE]}, rng, codecs.steps_of(held))
    sent = chunks.decode(
        chunks.encode(versions.difference(new, held), compress=True), versions.difference_layout(codec.layout)
    )
    assert sha256(versions.advanced(held, sent)) == sha256(new)


def test_a_grid_is_set_at_the_first_value_and_moves_only_when_the_size_changes_fourfold():
    codec, steps, seen = codecs.for_parts(layout_of(answer(0, 500)), Compression(codec="quantized")), [], []
    for scale in (0, 1, 3, 0.3, 5):
        steps = codecs.steps_of(codec.shrink(answer(0, 500, scale), np.random.default_rng(0), steps))
        seen.append(steps[0])
    assert seen == pytest.approx([0, seen[1], seen[1], seen[1], 5 * seen[1]])
    assert seen[1] > 0
