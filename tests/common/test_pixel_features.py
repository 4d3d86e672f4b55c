"""The features of the model `pixels`."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.imagery import partition
from fedrs_common.imagery.reader import Reader
from fedrs_common.models.pixel_backbone import Backbone
from fedrs_common.models.pixels.features import REACH, Features, fractions
from fedrs_common.tasks import UNLABELLED
from tests.support import spectra

FEATURES = Features(6, has_neighbours=True)


def image(height=20, width=24):
    return np.random.default_rng(0).integers(1, 2**15, (height, width, 6)).astype(np.uint16)


def dense(pixels, features=FEATURES):
    return features.of(pixels[None], np.arange(pixels[..., 0].size)).reshape(*pixels.shape[:2], -1)


@pytest.mark.parametrize(("bands", "has_neighbours", "expected"), [(6, True, 12.126), (23, False, 20.669)])
def test_the_features_that_saved_models_and_stored_batches_rely_on_never_change(bands, has_neighbours, expected):
    pixels = (np.arange(81 * bands).reshape(9, 9, bands) * 7919 % 30_000 + 5000).astype(np.uint16)
    row = dense(pixels, Features(bands, has_neighbours))[4, 4]
    assert row @ np.cos(np.arange(len(row))) + row.sum() == pytest.approx(expected, abs=1e-3)


def test_a_pixel_depends_on_those_within_its_reach_and_on_no_others():
    pixels, changed = image(), image()
    changed[10, 12] //= 4
    rows, columns = np.nonzero(np.abs(dense(pixels) - dense(changed)).max(axis=2) > 1e-6)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (10 - REACH, 10 + REACH, 12 - REACH, 12 + REACH)


def test_neither_gaps_nor_the_scenes_edge_spoil_a_neighbours_mean():
    even = np.broadcast_to(image()[0, 0], (20, 24, 6)).copy()
    expected, has_data = dense(even)[10, 12], np.random.default_rng(1).random((20, 24)) < 0.5
    found = dense(even * has_data[..., None])[has_data]
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), atol=1e-5)


@pytest.mark.parametrize("features", [FEATURES, Features(6, has_neighbours=False)])
def test_the_statistics_the_network_and_the_map_have_the_same_features(features):
    pixels, rng = image() if features.has_neighbours else image(1, 1), np.random.default_rng(0)
    pixels[3:9, 5:7] = 0
    expected, planes = dense(pixels, features), fractions(pixels)
    in_network = Backbone(features)(torch.from_numpy(planes)[None]).numpy()
    np.testing.assert_allclose(in_network.reshape(expected.shape), expected, atol=1e-6)
    weight, bias = rng.normal(size=(3, features.width)).astype(np.float32), np.float32([1, 2, 3])
    logits = features.logits(np.pad(planes, [(0, 0), *[(features.reach,) * 2] * 2]), weight, bias)
    np.testing.assert_allclose(logits.transpose(1, 2, 0), expected @ weight.T + bias, atol=1e-4)


@pytest.mark.parametrize("chip_size", [16, 37, 128])
def test_every_pixel_with_all_bands_trains_once_with_the_features_that_it_has_in_the_whole_scene(tmp_path, chip_size):
    values, classes = spectra.ground(50, 70)
    values[:, 20:30, 25:45], values[5, :6], values[:, 40, 3] = spectra.NODATA, spectra.NODATA, 0
    scene, cover = spectra.write_ground(tmp_path, values, classes)
    keys = [f"data.labels={cover}", f"data.chip_size={chip_size}", "data.test_path=elsewhere", "stations.count=1"]
    config = resolved(assemble(preset="pixels", data=str(scene), assignments=[*spectra.LEGEND, *keys]))
    reader, found, along = Reader.of(config), [], np.cos(np.arange(FEATURES.width))
    for item in partition.deal(config)[0].train:
        pixels, labels = item.example(reader, config.classes)
        found += list(dense(pixels)[labels != UNLABELLED] @ along + 10 * labels[labels != UNLABELLED])
    whole = Reader(**{**vars(reader), "size": 70}).convert(item.chip.scene.read(item.chip.scene.whole), scene)[0]
    has_all_bands = (values != spectra.NODATA).all(axis=0)
    expected = (dense(whole) @ along + 10 * classes)[has_all_bands]
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-5)


@pytest.mark.slow
def test_the_arithmetic_needs_no_pytorch():
    program = "import sys, fedrs_common.models.pixels.tasks; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
