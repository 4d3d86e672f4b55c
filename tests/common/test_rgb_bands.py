"""`data.rgb_bands`: an RGB encoder sees three bands, and statistics of all stand beside its features."""

import tomllib

import numpy as np
import onnxruntime
import pytest
import torch

import fedrs
from fedrs.datasets import inspection
from fedrs.predict import export
from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.errors import InputError
from fedrs_common.models import bands, network
from fedrs_common.training import initial_model
from tests.support.images import noise, write_raster

NAMES = ["B02", "B03", "B04", "B08", "B11"]


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    """The classes differ in the near infrared alone."""
    root = tmp_path_factory.mktemp("chips")
    for number in range(60):
        values = noise(5, 300, 900, "uint16", side=28, seed=number)
        values[3] += np.uint16(3000 * (number % 2))
        write_raster(root / ["bare", "crop"][number % 2] / f"{number}.tif", values, descriptions=NAMES)
    return root


@pytest.fixture
def accurate(chips, tiny_dinov2):
    def config(*settings):
        common = [f"model.weights={tiny_dinov2}", "data.image_size=28", "data.scale=10000", "stations.count=2"]
        return resolved(assemble(preset="accurate", data=str(chips), assignments=[*common, *settings]))

    return config


@pytest.mark.slow
def test_the_other_bands_are_learnt_from_and_onnx_follows(accurate, chips, tmp_path):
    assert simulator.run(accurate("data.rgb_bands=['B4', 'B3', 'B2']"), tmp_path / "run")["accuracy"] == 1
    model = fedrs.load_model(tmp_path / "run")
    batch = torch.stack([model.read(chips / name) for name in ("bare/0.tif", "crop/1.tif", "bare/2.tif")])
    batch[2, :, :9] = 0
    export.write_onnx(model, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": batch.numpy()})
    np.testing.assert_allclose(logits, model(batch).detach(), rtol=1e-3, atol=1e-2)
    assert logits.argmax(axis=1).tolist() == [0, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "places"),
    [
        (["data.rgb_bands=[3, 2, 1]"], (2, 1, 0)),
        (["data.rgb_bands=['B04', 'b3', 1]"], (2, 1, 0)),
        (["data.rgb_bands=[3, 2, 1]", "data.bands=[4, 3, 2, 1]"], (1, 2, 3)),
        (["data.rgb_bands=['B04', 'B03', 'B02']", "data.bands=[4, 3, 2, 1]"], (1, 2, 3)),
        (["data.rgb_bands=[3, 2, 1]", "data.bands=['B08', 'B02', 'B03', 'B04']"], (3, 2, 1)),
    ],
)
def test_they_are_counted_and_named_as_in_the_files(accurate, settings, places):
    blueprint = initial_model.build(accurate(*settings)).blueprint
    assert blueprint.picture.places == places
    assert [blueprint.mean[place] for place in places] == [0.485, 0.456, 0.406]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.rgb_bands=[4, 3]"], "red, green and blue"),
        (["data.rgb_bands=[6, 3, 2]"], "has 5 bands, and the model takes band 6"),
        (["data.rgb_bands=['B05', 3, 2]"], "no band called 'B05'"),
        (["data.rgb_bands=[3, 2, 1]", "data.bands=[2, 3, 4]"], "has 1, which is not among data.bands"),
        (["data.rgb_bands=[4, 3, 2]", "data.path=", "data.classes=['a', 'b']"], "set data.band_count"),
        (["data.rgb_bands=['red', 2, 3]", "data.path=", "data.classes=['a', 'b']"], "name them in data.bands"),
    ],
)
def test_bands_that_the_model_lacks_are_refused(accurate, settings, message):
    with pytest.raises(InputError, match=message):
        accurate(*settings)


def test_names_that_lie_elsewhere_in_some_files_are_refused(accurate, tmp_path):
    for name, names in (("a", NAMES), ("b", NAMES[::-1])):
        write_raster(tmp_path / name / "0.tif", noise(5, 300, 900, "uint16"), descriptions=names)
    with pytest.raises(InputError, match="means other bands in"):
        accurate(f"data.path={tmp_path}", "data.rgb_bands=['B04', 'B03', 'B02']")


@pytest.mark.slow
def test_the_encoder_sees_a_dark_image_as_the_picture_that_it_is(accurate):
    picture = torch.rand(1, 28, 28, 3, generator=torch.Generator().manual_seed(0)) / 2
    picture *= 0.4 / picture.mean()
    plain = initial_model.build(accurate("data.bands=[3, 2, 1]").changed("data", rgb_bands=None))
    expected = plain.frozen(network.Normalise(plain.blueprint)(picture * 65535))
    start = initial_model.build(accurate("data.rgb_bands=[3, 2, 1]"))
    dark = torch.cat([picture.flip(3) / 8, torch.ones(1, 28, 28, 2)], dim=3)
    features = start.frozen(network.Normalise(start.blueprint)(dark * 65535))
    assert start.width == plain.width + 8 * 5
    torch.testing.assert_close(features[:, : plain.width], expected, rtol=0, atol=1e-3)


def test_a_scaling_of_the_users_own_is_not_brightened(accurate):
    scaling = (f"data.mean={[0.1] * 5}", f"data.std={[0.05] * 5}")
    assert not initial_model.build(accurate("data.rgb_bands=[3, 2, 1]", *scaling)).blueprint.picture.brightened


def test_statistics_and_brightness_leave_nodata_out():
    values = torch.zeros(2, 3, 2, 11)
    values[0, :, 0] = torch.linspace(0.1, 0.2, 11)
    found = bands.statistics(values).exp() * 0.1 - 0.001
    torch.testing.assert_close(found[0], torch.tensor([0.15, 0.001**0.5, 0.11, 0.19] * 3))
    torch.testing.assert_close(found[1], torch.zeros(12))
    torch.testing.assert_close(bands.brightened(values), values * 0.4 / 0.15)
    assert torch.equal(bands.brightened(values + 0.5), values + 0.5)


def test_a_spectrum_does_not_depend_on_the_light_and_nodata_has_none():
    pixels = torch.tensor([[0.1, 0.02, 1e-7], [0.3, 0.06, 0.0]]).view(1, 2, 1, 3)
    expected = torch.tensor([[0.05, 0.05, 0.0], [0.15, 0.15, 0.0]]).view(1, 2, 1, 3)
    torch.testing.assert_close(bands.spectra(pixels), expected, rtol=1e-5, atol=0)


@pytest.mark.slow
def test_a_run_starts_only_from_a_model_of_the_same_picture(accurate, tmp_path):
    simulator.run(accurate("data.rgb_bands=[3, 2, 1]"), tmp_path / "run")
    onward = ("model.weights=", f"model.start_from={tmp_path}/run", "training.algorithm=fedavg", "model.lora_rank=2")
    with pytest.raises(InputError, match=r"this run's is unset. Set data.rgb_bands = \[3, 2, 1\]"):
        initial_model.build(accurate(*onward))
    assert simulator.run(accurate(*onward, "data.rgb_bands=[3, 2, 1]"), tmp_path / "next")["accuracy"] == 1


@pytest.mark.parametrize(
    ("tags", "suggested"),
    [
        ({"descriptions": NAMES}, [3, 2, 1]),
        ({"descriptions": ["Blue", "Green", "Red", "NIR", "SWIR"]}, [3, 2, 1]),
        ({"colours": ["undefined", "red", "green", "blue", "undefined"]}, [2, 3, 4]),
        ({"descriptions": ["B1", "B2", "B3", "B4", "B5"]}, None),
        ({}, None),
    ],
)
def test_inspect_suggests_them_where_names_or_colours_tell(tmp_path, tags, suggested):
    report = inspection.inspect(write_raster(tmp_path / "scene.tif", noise(5, 300, 900, "uint16"), **tags))
    assert tomllib.loads(report["suggested_config"])["data"].get("rgb_bands") == suggested
    assert "data.rgb_bands" in " ".join(report["findings"])
