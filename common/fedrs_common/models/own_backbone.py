"""A backbone from code that is not fedrs's: a module, its class, or a function that makes one."""

import copy
import inspect
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from fedrs_common.errors import InputError
from fedrs_common.models import memory_format
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.plugins import is_own

_FORMS = "Give an nn.Module, or a class or a function that makes one from no argument or from a fedrs.Blueprint."


def built(source: Any, blueprint: Blueprint) -> nn.Module:
    """A module that is given is copied, so that neither training nor a device touches it."""
    backbone = _copied(source, blueprint.name) if isinstance(source, nn.Module) else _made(source, blueprint)
    if not isinstance(backbone, nn.Module):
        raise InputError(f"The model {blueprint.name} gives {type(backbone).__name__}, and no backbone. {_FORMS}")
    backbone.to("cpu", torch.float32).zero_grad()
    memory_format.tolerate_bands_last(backbone, blank_images(blueprint, 1))
    if is_own(blueprint.name):  # The files of an entry point's model have always had every name.
        _name_each_tensor_once(backbone)
    return backbone


def blank_images(blueprint: Blueprint, count: int) -> torch.Tensor:
    return torch.zeros(count, blueprint.bands, blueprint.image_size, blueprint.image_size)


def _copied(module: nn.Module, name: str) -> nn.Module:
    if isinstance(module, torch.jit.ScriptModule):  # Its copy's parameters cannot be trained.
        raise InputError(f"The model {name} is TorchScript. Pass the nn.Module, or a function that loads it.")
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The model {name} cannot be copied ({error}). Pass a function that makes it.") from error


def _name_each_tensor_once(backbone: nn.Module) -> None:
    """A layer that is registered twice would also be averaged as a buffer, which undoes the algorithm's step."""
    first = {name for name, _ in chain(backbone.named_parameters(), backbone.named_buffers())}
    every = chain(backbone.named_parameters(remove_duplicate=False), backbone.named_buffers(remove_duplicate=False))
    if repeats := [name for name, _ in every if name not in first]:
        backbone.register_state_dict_post_hook(partial(_leave_out, repeats))


def _leave_out(names: list[str], module: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    for name in names:
        state.pop(prefix + name, None)


def _made(factory: Any, blueprint: Blueprint) -> object:
    if not callable(factory):
        return factory
    if not is_own(blueprint.name):  # An entry point.
        return factory(blueprint)
    try:
        return factory(blueprint) if _takes_blueprint(factory) else factory()
    except TypeError as error:
        raise InputError(f"The model {blueprint.name} cannot be made: {error}. {_FORMS}") from error


def _takes_blueprint(factory: Any) -> bool:
    """`def __init__(self, width=64)` takes none."""
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty or first.name == "blueprint"
