import numpy as np
import pytest
import torch
from torch import nn

from fedrs_common.algorithms.base import effective_steps
from fedrs_common.config.sections import Training
from fedrs_common.models import network
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.tensors import norm, sha256
from fedrs_common.training.learner import Learner
from tests.support.examples import examples_of

CPU = torch.device("cpu")


def cached(tmp_path, rows):
    return examples_of(tmp_path / "rows", rows, np.arange(len(rows)) % 2)


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)


def trained(data, name="cnn", seed=0, device=CPU, pulse=lambda: None, **settings):
    blueprint = Blueprint(name=name, classes=("a", "b"), image_size=32)
    backbone = network.new_backbone(blueprint)
    model = network.new_network(blueprint, network.feature_width(backbone, blueprint), backbone)
    weights, buffers = network.split_state(model)
    learner = Learner(model, blueprint, Training(**{"epochs": 1, "batch_size": 4, **settings}), device)
    return learner.train(data, weights, buffers, seed=seed, pulse=pulse)


def test_prox_and_shift_enter_the_gradient_as_documented(tmp_path):
    data = cached(tmp_path, np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32))
    blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=32, frozen=True)
    model = network.new_network(blueprint, 3, None)
    weights, buffers = network.split_state(model)
    learner = Learner(model, blueprint, Training(epochs=5, batch_size=6, lr=0.1, momentum=0.0), CPU)
    result = learner.train(data, weights, buffers, seed=0, prox=0.7, shift=weights.zeros() + 0.2)

    start = [torch.from_numpy(array) for array in weights.values()]
    current = [tensor.clone().requires_grad_() for tensor in start]
    for _ in range(5):
        scores = nn.functional.linear(torch.tensor(data.inputs()), *current)
        loss = nn.functional.cross_entropy(scores, torch.from_numpy(data.labels))
        loss += sum(0.35 * ((w - w0) ** 2).sum() + 0.2 * w.sum() for w, w0 in zip(current, start, strict=True))
        current = [w - 0.1 * g for w, g in zip(current, torch.autograd.grad(loss, current), strict=True)]
    for ours, expected in zip(result.weights.values(), current, strict=True):
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-6)


def test_the_corrected_gradient_is_what_is_clipped(tmp_path):
    data = cached(tmp_path, np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32))
    blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=32, frozen=True)
    model = network.new_network(blueprint, 3, None)
    weights, buffers = network.split_state(model)
    learner = Learner(model, blueprint, Training(epochs=1, lr=0.1, max_grad_norm=2.0), CPU)
    result = learner.train(data, weights, buffers, seed=0, shift=weights.zeros() + 1000)
    assert norm(result.weights - weights) == pytest.approx(0.1 * 2.0, rel=1e-4)


@pytest.mark.slow
def test_skipping_the_padding_only_changes_rounding(tmp_path, monkeypatch):
    data = cached(tmp_path, noise(8))
    skipped = trained(data, "resnet18", batch_size=8, lr=0.01)
    monkeypatch.setattr("fedrs_common.models.one_pixel.skip_padding", lambda network: None)
    padded = trained(data, "resnet18", batch_size=8, lr=0.01)
    assert 0 < norm(skipped.weights - padded.weights) < 1e-5 * norm(padded.weights)


def test_effective_steps_is_how_far_sgd_with_momentum_goes():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1.0, momentum=0.9)
    for _ in range(7):
        weight.grad = -torch.ones(1)
        optimizer.step()
    assert effective_steps(7, 0.9) == pytest.approx(weight.item())
    assert effective_steps(7, 0.0) == 7


def test_the_seed_and_the_settings_alone_decide_the_result(tmp_path):
    data = cached(tmp_path, noise(12))
    variants = [{}, {"seed": 1}, {"augment": True}, {"optimizer": "adam"}, {"optimizer": "adamw", "weight_decay": 0.1}]
    hashes = [sha256(trained(data, **variant).weights) for variant in variants]
    assert len(set(hashes)) == len(variants)
    assert sha256(trained(data, augment=True).weights) == hashes[2]


@pytest.mark.parametrize(("images", "batch_size", "steps"), [(1, 4, 1), (5, 4, 1), (6, 4, 2), (3, 1, 3)])
def test_batchnorm_trains_whatever_is_left_for_the_last_batch(tmp_path, images, batch_size, steps):
    taken = []
    result = trained(cached(tmp_path, noise(images)), "resnet18", pulse=lambda: taken.append(1), batch_size=batch_size)
    assert len(taken) == steps
    assert np.isfinite(result.loss)


def test_pixels_are_normalised_band_by_band():
    blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=32)
    expected = ((noise(2) / 255 - blueprint.mean) / blueprint.std).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(network.Normalise(blueprint)(torch.from_numpy(noise(2))), expected, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_cuda_trains_as_the_cpu_does(tmp_path, mixed_precision):
    data = cached(tmp_path, noise(12))
    on_gpu = trained(data, device=torch.device("cuda"), mixed_precision=mixed_precision)
    assert on_gpu.loss == pytest.approx(trained(data).loss, rel=0.02)
