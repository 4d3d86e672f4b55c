"""Masking an image, and packing what is left visible into a Scene message."""

import hashlib
import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from fedrs_common.config import Config
from fedrs_common.config.schema import visible_patches
from fedrs_common.imagery import lossless
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.models.registry import PATCH
from fedrs_common.tensors import Array
from fedrs_common.wire.chunks import PayloadError
from fedrs_proto.v1.data_pb2 import Scene

log = logging.getLogger(__name__)


class View(NamedTuple):
    """What a station sees of one image."""

    pixels: Array
    """The whole image, or the strip of its visible patches."""
    positions: Array | None
    label: int
    held_out: bool
    place: int = 0
    """Its index in its share."""


@dataclass(frozen=True)
class SceneCodec:
    """Everything that decides what is sent of an image."""

    seed: int
    reader: Reader
    ratio: float
    jpeg_quality: int | None
    """None for lossless."""

    @classmethod
    def of(cls, config: Config, own: Sensor | None = None) -> Self:
        settings = config.patches
        jpeg = settings.codec == "jpeg" or (settings.codec == "auto" and settings.mask_ratio > 0 and config.data.is_rgb)
        return cls(config.seed, Reader.of(config, own), settings.mask_ratio, settings.quality if jpeg else None)

    def settings(self) -> dict[str, Any]:
        """For fingerprints."""
        return {**asdict(self), "reader": self.reader.settings()}

    @property
    def size(self) -> int:
        return self.reader.size

    def positions(self, content: bytes) -> Array:
        """The first patches of an order fixed by the seed and the content, so masks nest across ratios."""
        total = (self.size // PATCH) ** 2
        ranks = hashlib.shake_256(b"%d:" % self.seed + hashlib.sha256(content).digest()).digest(8 * total)
        order = np.argsort(np.frombuffer(ranks, "<u8"), kind="stable")
        return np.sort(order[: visible_patches(self.size, self.ratio)])

    def pack(self, pixels: Array, positions: Array | None = None) -> Scene:
        """Only the visible patches reach the image codec, so it can leak nothing of the others."""
        scene = Scene(size=self.size, pixel_bytes=pixels.shape[-1] * pixels.itemsize)
        if self.ratio > 0:
            positions = self.positions(pixels.tobytes()) if positions is None else positions
            scene.positions.extend(positions.tolist())
            pixels = cut(pixels)[positions].reshape(-1, PATCH, pixels.shape[-1])
        if self.jpeg_quality is None or pixels.dtype != np.uint8:
            scene.format, (scene.packing, scene.image) = Scene.FORMAT_LOSSLESS, lossless.encode(pixels)
        else:
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "JPEG", quality=self.jpeg_quality, optimize=True)
            scene.format, scene.image = Scene.FORMAT_JPEG, buffer.getvalue()
        return scene

    def unpack(self, scene: Scene) -> View:
        visible = visible_patches(self.size, self.ratio) if self.ratio > 0 else 0
        positions = np.array(scene.positions, np.int64)
        height, width = (PATCH * visible, PATCH) if visible else (self.size, self.size)
        try:
            if len(positions) != visible or (positions >= (self.size // PATCH) ** 2).any():
                raise ValueError("it does not have the size and the mask of this run")
            if scene.format == Scene.FORMAT_LOSSLESS:
                pixels = lossless.decode(
                    scene.packing, scene.image, (height, width, self.reader.band_count), self.reader.dtype
                )
            else:
                pixels = _from_jpeg(scene.image, height, width)
        except (OSError, ValueError, SyntaxError) as error:
            raise PayloadError(f"scene {scene.index} cannot be used: {error}") from error
        return View(pixels, positions if visible else None, scene.label, scene.held_out, scene.index)

    def scenes(self, share: Share, classes: Sequence[str], places: Sequence[int] | None = None) -> Iterator[Scene]:
        """Pack a share, or the images at some places in it."""
        for view in _whole_views(share, classes, self.reader, places):
            scene = self.pack(view.pixels)
            scene.index, scene.label, scene.held_out = view.place, view.label, view.held_out
            yield scene

    def views(self, share: Share, classes: Sequence[str], places: Sequence[int] | None = None) -> Iterator[View]:
        """See local images exactly as if the data server had sent them."""
        if self.ratio == 0 and self.jpeg_quality is None:
            return _whole_views(share, classes, self.reader, places)
        return map(self.unpack, self.scenes(share, classes, places))


def _from_jpeg(data: bytes, height: int, width: int) -> Array:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if image.size != (width, height):
            raise ValueError(f"it is not {width} by {height} pixels")
        return np.asarray(image.convert("RGB"))


def _whole_views(share: Share, classes: Sequence[str], reader: Reader, places: Sequence[int] | None) -> Iterator[View]:
    items = [*share.train, *share.held_out]
    for place in range(len(items)) if places is None else places:
        item = items[place]
        try:
            yield View(item.read(reader), None, classes.index(item.class_name), place >= len(share.train), place)
        except UnreadableImageError as error:
            log.warning("Skipping an image: %s", error)


def cut(pixels: Array) -> Array:
    """Turn an image, or a strip, into its patches, row by row."""
    height, width, bands = pixels.shape
    grid = pixels.reshape(height // PATCH, PATCH, width // PATCH, PATCH, bands)
    return grid.swapaxes(1, 2).reshape(-1, PATCH, PATCH, bands)


def pasted(view: View, size: int) -> Array:
    """The whole image, with black where it is masked."""
    if view.positions is None:
        return view.pixels
    side, bands = size // PATCH, view.pixels.shape[-1]
    grid = np.zeros((side * side, PATCH, PATCH, bands), view.pixels.dtype)
    grid[view.positions] = cut(view.pixels)
    return grid.reshape(side, side, PATCH, PATCH, bands).swapaxes(1, 2).reshape(size, size, bands)


def raw_size(scene: Scene) -> int:
    """The size of the scene's visible pixels before compression."""
    return scene.pixel_bytes * (len(scene.positions) * PATCH**2 or scene.size**2)
