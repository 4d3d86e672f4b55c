"""Pretrained weights: finding them, and fitting them to a backbone."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from fedrs_common import nesting
from fedrs_common.errors import InputError
from fedrs_common.models import hub, lora
from fedrs_common.models.bands import ENCODER_PREFIX
from fedrs_common.models.registry import is_hub_name
from fedrs_common.tensors import Layout, Tensors

# How the transformers library names a ViT's tensors, and how timm does.
_RENAMES = [
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"^encoder\.layer\.", "blocks."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
]


@dataclass(frozen=True)
class Pretrained:
    file: Path
    settings: dict[str, Any]
    """What the config.json and preprocessor_config.json beside it say."""

    def fitted(self, layout: Layout) -> Tensors:
        """Return the tensors of `layout`, but for adapters. The rest, such as a decoder or an old head, is left out."""
        found = lora.merged(self._read())
        if "reg_token" in found and not any(name.endswith("reg_token") for name in layout):
            raise InputError(
                f"The weights in {self.file} have register tokens, and the model has none. Name weights without them."
            )
        fitted = Tensors()
        for name, spec in layout.items():
            if lora.is_adapter(name):
                continue
            array = next((found[stored] for stored in _stored_names(name) if stored in found), None)
            if array is not None and array.ndim == 4 and array.shape[1] == 3 != spec.shape[1]:
                # A first layer for RGB. Each band gets an equal share, so a grey scene gives what it gave before.
                array = array.sum(axis=1, keepdims=True).repeat(spec.shape[1], axis=1) / spec.shape[1]
            if array is None or array.shape != spec.shape:
                problem = "is missing" if array is None else f"has shape {list(array.shape)}"
                raise InputError(
                    f"The weights in {self.file} do not fit the model: tensor {name!r} {problem}, and the "
                    f"model needs {list(spec.shape)}. Check model.name and model.weights."
                )
            fitted[name] = array.astype(spec.dtype, copy=False)
        return fitted

    def _read(self) -> Tensors:
        try:
            stored = load_file(self.file)
        except SafetensorError as error:
            raise InputError(
                f"{self.file} is not a safetensors file ({error}). Pickled weights can run code, so they are "
                "not read: convert them with safetensors.torch.save_file."
            ) from error
        arrays = Tensors({name: (t.float() if t.is_floating_point() else t).numpy() for name, t in stored.items()})
        return _from_transformers(arrays) if any("embeddings.cls_token" in name for name in arrays) else arrays


def _stored_names(name: str) -> list[str]:
    """A tensor's names in published weights, and in a model of fedrs with or without data.rgb_bands."""
    bare = name.removeprefix(ENCODER_PREFIX)
    return [name, f"backbone.{name}", bare, f"backbone.{bare}", f"backbone.{ENCODER_PREFIX}{bare}"]


def _from_transformers(arrays: Tensors) -> Tensors:
    renamed = Tensors()
    for name, array in arrays.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = array
    for name in [name for name in renamed if name.startswith("blocks.") and ".attention.query." in name]:
        parts = [renamed[name.replace("query", part)] for part in ("query", "key", "value")]
        renamed[name.replace("attention.attention.query", "attn.qkv")] = np.concatenate(parts)
    return renamed


def locate(source: str) -> Pretrained:
    """Find weights by hub name, by folder or by file."""
    return from_hub(source) if is_hub_name(source) and not Path(source).exists() else _at(Path(source))


def from_hub(name: str) -> Pretrained:
    """Never a path on this machine, even if there is one of that name."""
    return _at(hub.weights_file(name))


def _at(path: Path) -> Pretrained:
    if not path.exists():
        raise InputError(f"There are no weights at {path}. Name a .safetensors file, its folder, or a hub model.")
    file = path / hub.WEIGHTS if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{path} has no {hub.WEIGHTS}. Name the .safetensors file itself.")
    settings: dict[str, Any] = {}
    for name in (hub.PREPROCESSING, hub.CONFIG):
        if file.name == hub.WEIGHTS and file.with_name(name).is_file():
            try:
                settings.update(nesting.read_json(file.with_name(name)))
            except (ValueError, TypeError) as error:
                raise InputError(f"{file.with_name(name)} is not a JSON object: {error}.") from error
    return Pretrained(file, settings)
