"""`fedrs inspect` names what the pixels mean, and its config trains as it stands."""

import tomllib

import numpy as np
import pytest

import fedrs
from fedrs.datasets import inspection
from fedrs_common.imagery import decoding
from tests.support.images import noise, write_raster


def optical_with_radar(path, label, seed):
    radar = noise(2, -22 + 8 * label, -14 + 8 * label, "float32", seed=seed)
    write_raster(path, np.concatenate([noise(4, 200, 4000, "float32", seed=seed), radar]))


def untagged_fill(path, label, seed):
    values = noise(4, 0.02 + 0.2 * label, 0.25 + 0.25 * label, "float32", seed=seed)
    values[:, : 4 * (seed % 10 == 0)] = -9999
    write_raster(path, values)


def nir_tagged_alpha(path, label, seed):
    values = noise(4, 20, 200, "uint8", seed=seed)
    values[3, :, : label * (32 if seed % 10 == 0 else 24)] = 0
    write_raster(path, values, ("red", "green", "blue", "alpha"))


def file_per_band(path, label, seed):
    for name, band in zip(
        ("B02", "B03", "B04", "B08"), noise(4, 300 + 1500 * label, 3000, "uint16", seed=seed), strict=True
    ):
        write_raster(path.with_suffix("") / f"{path.stem}_{name}.tif", band[None])


def offsets(path, label, seed, untagged=False):
    shift, values = 1000 * (seed % 2), noise(4, 400 + 1000 * label, 600 + 1000 * label, "uint16", seed=seed)
    tags = {} if untagged and not shift else {"scales": [1e-4] * 4, "offsets": [-shift * 1e-4] * 4}
    write_raster(path, values + np.uint16(shift), **tags)


def offsets_beside_no_tags(path, label, seed):
    offsets(path, label, seed, untagged=True)


def dim(path, label, seed):
    write_raster(path, noise(3, 20 * label, 40 + 20 * label, "uint8", seed=seed))


def bands_in_two_orders(path, label, seed):
    order, names = [[0, 1, 2], [2, 1, 0]][seed % 2], np.array(["B02", "B03", "B04"])
    values = noise(3, 100, 1000, "uint16", seed=seed)
    values[2 * label] += 2000
    write_raster(path, values[order], descriptions=names[order].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "bands", "suggested", "finding"),
    [
        (optical_with_radar, "6", {"scale": [[0, 4000]] * 4 + [[-30, 0]] * 2}, "No one range suits"),
        (
            untagged_fill,
            "4",
            {"scale": [0, 0.5], "nodata": -9999},
            "-9999 looks like a fill that no tag declares: 1.25%",
        ),
        (nir_tagged_alpha, "4", {"bands": [1, 2, 3, 4]}, "tagged as alpha that holds measurements"),
        (file_per_band, "4", {"scale": [0, 3000]}, "A file or a page for each band"),
        (offsets, "4", {"scale": [0, 0.2]}, "scale 0.0001 and offset -0.1"),
        (offsets_beside_no_tags, "4", {"scale": [0, 2000]}, "with no scale or offset"),
        (dim, "3", {"scale": [0, 60]}, "only a part of their range"),
        (bands_in_two_orders, "3", {"bands": ["B02", "B03", "B04"]}, "The bands B04, B03, B02"),
    ],
)
def test_what_is_found_is_named_and_the_suggestion_learns(tmp_path, write, bands, suggested, finding):
    for label, name in enumerate(["crop", "forest"]):
        for number in range(20):
            write(tmp_path / name / f"{number}.tif", label, 20 * label + number)
    report = inspection.inspect(tmp_path)
    assert (report["bands"], report["skipped"]) == ({bands: 40}, [])
    assert finding in "\n".join(inspection.describe(report))
    config = tomllib.loads(report["suggested_config"])
    assert {key: config["data"][key] for key in suggested} == suggested
    training = {"rounds": 2, "batch_size": 8, "lr": 0.01}
    assert fedrs.simulate({**config, "stations": {"count": 1}, "training": training}).summary["accuracy"] == 1


@pytest.mark.parametrize("too_large", [False, True])
def test_one_raster_is_looked_at_for_its_fill_and_its_resolution(tmp_path, monkeypatch, too_large):
    values = noise(3, 30, 200, "uint8", side=128)
    values[:, :, :64] = 0
    monkeypatch.setattr(decoding, "MAX_PIXELS", 128**2 - too_large)
    report = inspection.inspect(write_raster(tmp_path / "scene.tif", values))
    assert tomllib.loads(report["suggested_config"]) == {"data": {"nodata": 0}}
    assert (report["sizes"], round(report["footprint"]["pixel_m"])) == ({"128x128": 1}, 10)


@pytest.mark.parametrize("fills", [[-32768, -9999], [-28672], [16383], [-1], [0]])
def test_any_fill_at_an_edge_is_found_and_sets_no_scale(tmp_path, fills):
    for number in range(4):
        values = noise(4, 100, 2900, "int16", seed=number)
        for corner, fill in enumerate(fills):
            values[:, :8, :: 1 - 2 * corner][..., :8] = fill
        write_raster(tmp_path / f"{number}.tif", values if number else np.full_like(values, fills[0]))
    data = tomllib.loads(inspection.inspect(tmp_path)["suggested_config"])["data"]
    assert (np.ravel(data["nodata"]).tolist(), data["scale"]) == (fills, [0, 3000])


def test_each_kind_of_band_gets_a_range_that_it_fills(tmp_path):
    ends = [(0.02, 0.3), (0.03, 0.2), (-22, 2), (280, 310), (0, 900)]
    write_raster(tmp_path / "a.tif", np.concatenate([noise(1, *own, "float32") for own in ends]))
    scale = tomllib.loads(inspection.inspect(tmp_path)["suggested_config"])["data"]["scale"]
    assert scale == [[0, 0.3], [0, 0.3], [-30, 2], [270, 330], [0, 900]]
