"""Labels as polygons, lines and points, in any CRS."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedrs_common.imagery.labels.chips.base import NO_LABEL, Code, Labelled, Spot
from fedrs_common.imagery.labels.chips.scene import Scene, require_place
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.tensors import Array


class _Laid(NamedTuple):
    """The shapes on one scene, in its columns and rows, from the largest to the smallest."""

    tree: Any
    labels: Array
    features: Array

    def burned(self, values: Array, box: Box) -> Array:
        """Give each pixel the value of the smallest shape that holds its middle."""
        import shapely
        from rasterio import Affine, features

        pixels = np.full((box.height, box.width), NO_LABEL, np.int32)
        frame = (box.left - 1, box.top - 1, box.left + box.width + 1, box.top + box.height + 1)
        near = np.sort(self.tree.query(shapely.box(*frame)))
        # A shape may have a million corners, of which a chip needs a few.
        parts = shapely.clip_by_rect(self.tree.geometries[near], *frame)
        if shapes := [(part, int(value)) for part, value in zip(parts, values[near], strict=True) if not part.is_empty]:
            features.rasterize(shapes, out=pixels, transform=Affine.translation(box.left, box.top))
        return pixels


@dataclass(frozen=True, eq=False)
class Vectors:
    """There is one for each version of a file, so it is equal only to itself."""

    path: Path
    field: str
    crs: str
    names: tuple[str, ...]
    shapes: Array
    """Valid, and of one part each."""
    labels: Array
    features: Array
    """Which of the file's features each shape is a part of."""
    findings: tuple[str, ...]

    @cached_property
    def tree(self) -> Any:
        import shapely

        return shapely.STRtree(self.shapes)

    @property
    def are_points(self) -> bool:
        import shapely

        return not shapely.get_dimensions(self.shapes).any()

    def require_fit(self, scene: Scene) -> None:
        require_place(scene)

    def features_on(self, scene: Scene) -> set[int]:
        return set(_laid(self, scene).features.tolist())

    def read(self, scene: Scene, box: Box) -> Labelled:
        """A pixel has the class of the smallest shape that holds its middle, such as a pond in a forest."""
        laid = _laid(self, scene)
        return Labelled(laid.burned(laid.labels, box).astype(np.int16), Counter())

    def read_features(self, scene: Scene, box: Box) -> Array:
        """Return the feature that gives each pixel its class, or NO_LABEL."""
        laid = _laid(self, scene)
        return laid.burned(laid.features, box)

    def shape_of(self, feature: int, scene: Scene | None = None) -> Any:
        """Return all parts of a feature as the file has them, or those on a scene in its columns and rows."""
        import shapely

        laid = scene and _laid(self, scene)
        shapes, features = (laid.tree.geometries, laid.features) if laid else (self.shapes, self.features)
        return shapely.normalize(shapely.geometrycollections(shapes[features == feature]))

    def spots(self, scene: Scene, size: int, unlisted: Counter[Code]) -> Iterator[Spot]:
        """A shape gets each chip of a grid that is mostly of its class, and if there is none, one on its middle."""
        import shapely

        laid, frame = _laid(self, scene), shapely.box(0, 0, scene.width, scene.height)
        for whole, label, feature in zip(laid.tree.geometries, laid.labels.tolist(), laid.features, strict=True):
            shape = shapely.intersection(shapely.make_valid(whole), frame)
            covered = [Spot(*middle, label, int(feature)) for middle in self._covered(scene, shape, label, size)]
            if covered:
                yield from covered
            elif not shape.is_empty:
                middle = shape.centroid if shape.intersects(shape.centroid) else shape.point_on_surface()
                yield Spot(middle.x, middle.y, label, int(feature))

    def _covered(self, scene: Scene, shape: Any, label: int, size: int) -> Iterator[tuple[float, float]]:
        import shapely

        if shape.area < 2 * size**2:
            return
        shapely.prepare(shape)
        left, top, right, bottom = (int(end // size) for end in shape.bounds)
        for row, column in itertools.product(range(top, bottom + 1), range(left, right + 1)):
            cell, middle = Box(column * size, row * size, size, size), ((column + 0.5) * size, (row + 0.5) * size)
            if shapely.intersects_xy(shape, *middle) and np.mean(self.read(scene, cell).indices == label) > 0.5:
                yield middle


@lru_cache(maxsize=8)
def _laid(vectors: Vectors, scene: Scene) -> _Laid:
    import shapely
    from rasterio import warp

    def to_pixels(points: Array) -> Array:
        if vectors.crs != scene.crs:
            try:
                points = np.transpose(warp.transform(vectors.crs, scene.crs, *points.T))
            except Exception as error:  # PROJ's errors have no public class.
                cure = "Clip them to the scene with ogr2ogr -clipsrc"
                raise UnreadableImageError(
                    scene.path, f"{vectors.path} does not fit its CRS ({error}). {cure}"
                ) from None
        return np.column_stack(~scene.transform @ tuple(points.T))

    # Only what is near is projected, as a scene's CRS may not reach the rest.
    bounds = scene.bounds(crs=vectors.crs)
    near = np.sort(vectors.tree.query(shapely.box(*bounds))) if np.isfinite(bounds).all() else np.zeros(0, int)
    shapes = shapely.transform(vectors.shapes[near], to_pixels) if len(near) else vectors.shapes[near]
    order = np.argsort(-shapely.area(shapes).round(3), kind="stable")
    order = order[shapely.intersects(shapely.box(0, 0, scene.width, scene.height), shapes[order])]
    return _Laid(shapely.STRtree(shapes[order]), vectors.labels[near[order]], vectors.features[near[order]])
