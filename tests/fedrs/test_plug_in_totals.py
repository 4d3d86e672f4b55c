"""What a plug-in sends reaches its `update`, whichever kind of answer carries it."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import fedrs


def images(count):
    return TensorDataset(torch.rand(count, 3, 16, 16), torch.arange(count) % 2)


class Prior(fedrs.Algorithm):
    """A head whose bias is each class's count."""

    closed_form = True

    def contribute(self, state, memory, site):
        return fedrs.Summand(statistics={"counts": site.class_counts})

    def update(self, state, total):
        step = state.weights.zeros()
        step["head.bias"] = np.float32(total.statistics["counts"]) - state.weights["head.bias"]
        return state.moved(step)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_statistics_arrive_whether_or_not_the_model_has_buffers_that_travel(frozen, secure):
    config = {"model": {"frozen": frozen}, "privacy": {"secure_aggregation": secure}}
    backbone = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    stations = [images(count) for count in (3, 4, 5)]
    result = fedrs.simulate(config, algorithm=Prior, model=backbone, stations=stations, test=images(2))
    (bias,) = (tensor for name, tensor in result.model.named_parameters() if name.endswith("head.bias"))
    assert (bias / bias.sum()).tolist() == pytest.approx([7 / 12, 5 / 12], abs=1e-3)


def test_a_cap_cuts_the_counts_that_grow_with_the_images_and_no_other():
    totals = []

    class Counting(fedrs.FedAvg):
        def contribute(self, state, memory, site):
            sent = super().contribute(state, memory, site)
            return fedrs.Summand(sent.changes, {**sent.counts, "labels": 2 * site.size, "epochs": 5})

        def update(self, state, total):
            totals.append(dict(total.counts))
            return state

        weight = fedrs.FedAvg.weight

    config = {"training": {"rounds": 1, "epochs": 1, "batch_size": 64}, "aggregation": {"rule": "screened"}}
    same = [TensorDataset(torch.full((count, 3, 16, 16), 0.5), torch.zeros(count, dtype=int)) for count in (4, 4, 40)]
    fedrs.simulate(config, algorithm=Counting, model=nn.Flatten(), stations=same, test=images(2))
    assert totals == [{"images": 16, "labels": 32, "epochs": 15}]
