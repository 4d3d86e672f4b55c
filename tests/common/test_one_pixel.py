import copy
from itertools import product

import pytest
import torch
from torch import nn

from fedrs_common.models import one_pixel


def outcome(layer, maps):
    """The output, the gradients, and whether PyTorch's convolution made them."""
    maps = maps.clone().requires_grad_()
    output = layer(maps)
    gradients = torch.autograd.grad(output.sin().sum(), [maps, *layer.parameters()])
    return [output, *gradients], "Convolution" in output.grad_fn.name()


def convolves_after_skipping(layer, maps):
    skipping = copy.deepcopy(layer)
    one_pixel.skip_padding(skipping)
    found, convolved = outcome(skipping, maps)
    torch.testing.assert_close(found, outcome(layer, maps)[0])
    return convolved


@pytest.mark.slow
def test_outputs_and_gradients_are_those_of_the_convolution_at_every_small_shape():
    torch.manual_seed(0)
    shortened = set()
    for size, stride, padding, height, width in product((2, 3, 5), (1, 2, 3), (1, 2), (1, 2, 3), (1, 2, 3)):
        if min(height, width) + 2 * padding >= size:
            layer = nn.Conv2d(3, 4, size, stride, padding, bias=stride == 1)
            if not convolves_after_skipping(layer, torch.randn(2, 3, height, width)):
                shortened.add((size, stride, padding, height, width))
    resnets_last_stage = {(3, 1, 1, 1, 1), (3, 2, 1, 2, 2)}
    assert resnets_last_stage <= shortened


def test_each_axis_has_its_own_kernel_stride_and_padding():
    torch.manual_seed(0)
    assert not convolves_after_skipping(nn.Conv2d(3, 4, (3, 5), (2, 1), (1, 2)), torch.randn(2, 3, 2, 1))


@pytest.mark.parametrize(
    "options",
    [{"groups": 2}, {"dilation": 2, "padding": 2, "stride": 3}, {"padding_mode": "replicate"}, {"padding": "same"}],
)
def test_other_kinds_of_convolution_are_left_alone(options):
    torch.manual_seed(0)
    assert convolves_after_skipping(nn.Conv2d(4, 4, 3, **{"padding": 1, **options}), torch.randn(2, 4, 1, 1))


def test_scoring_convolves_as_the_saved_model_does():
    torch.manual_seed(0)
    assert convolves_after_skipping(nn.Conv2d(4, 4, 3, padding=1).eval(), torch.randn(2, 4, 1, 1))
