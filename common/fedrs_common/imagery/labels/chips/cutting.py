"""Listing the chips of a source. Its labels are read here, and its pixels only to find nodata."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips import blocks, class_chips, grid, legend, pixel_chips, sources
from fedrs_common.imagery.labels.chips.base import Code, Labels
from fedrs_common.imagery.labels.chips.chip import LabelledWindow, Window
from fedrs_common.imagery.labels.chips.label_rasters import LabelRaster
from fedrs_common.imagery.labels.chips.scene import Scene, in_words
from fedrs_common.imagery.labels.chips.sources import Source
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import Item, Listing, Side, dealt_by_rarest
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.names import class_key

Cut = TypeVar("Cut", pixel_chips.Cut, class_chips.Cut)


def listing(root: Path, config: Config, labels: Path | None, *, all_test: bool) -> Listing:
    """With no `labels`, each scene has its mask."""
    found = Listing()
    layer = sources.layer(labels, config.data) if labels else None
    listed = (
        sources.under(layer, root, found.skipped) if layer else sources.with_masks(root, config.data, found.skipped)
    )
    if all_test:
        listed = [source._replace(side=source.side or "test") for source in listed]
    cutter = _Cutter(config, found)
    found.items = cutter.by_pixel(listed) if config.data.task == "segment" else cutter.by_class(listed)
    if cutter.unlisted and not config.data.legend:
        raise legend.NoLegendError(labels or root, cutter.unlisted)
    if cutter.unlisted:
        found.findings.append(f"In {labels or root}, {legend.lacking(cutter.unlisted)}")
    if not found.items:
        causes = found.findings[-1:] or [
            f"{path} is skipped because {why}" for path, why in cutter.failed or found.skipped
        ]
        cure = "" if listed or layer else f" {sources.EXPECTED}"
        raise InputError(f"{root} holds no scene with labels on it.{''.join(f' {why}.' for why in causes[:1])}{cure}")
    if isinstance(layer, Vectors):
        found.findings += [*layer.findings, *_off_the_scenes(layer, cutter.scenes, root)]
    found.skipped += cutter.failed
    return found


class _Cutter:
    def __init__(self, config: Config, found: Listing) -> None:
        self._config, self._found, self._size = config, found, config.chip_size
        self._keys = config.data.class_keys
        self.unlisted = Counter[Code]()
        self.failed: list[tuple[Path, str]] = []
        self.scenes: list[Scene] = []

    def by_pixel(self, listed: Sequence[Source]) -> list[Item]:
        size, nodata, items = self._size, self._config.data.nodata_values, []
        ground = self._blocks(listed, size)
        for source, cut in self._cuts(
            listed, lambda one: pixel_chips.cut(one, size, ground.get(one.scene), nodata), "pixels"
        ):
            scene, names = source.scene, self._names(source.labels)
            for label, pixels in cut.pixels.items():
                self._found.pixels[names[label]] += pixels
            for cell, side, labels, checksum in cut.cells:
                box = grid.inside(scene, cell.left, cell.top, size)
                chip = LabelledWindow(scene, box, size, cell, source.labels, names, ground.get(scene), side, checksum)
                tags = tuple(dict.fromkeys(names[label] for label in labels))
                items.append(_item(source, f"{cell.top:06},{cell.left:06},{side}", chip, side, tags[0], tags))
        return dealt_by_rarest(items)

    def by_class(self, listed: Sequence[Source]) -> list[Item]:
        size, nodata = self._size, self._config.data.nodata_values
        cuts = self._cuts(listed, lambda one: class_chips.cut(one, size, nodata), "chips")
        samples = [sample for _, cut in cuts for sample in cut.samples]
        ground = self._blocks(listed, class_chips.CHIPS_A_BLOCK * size)
        settled: list[Side | None] = [sample.source.side or "train" for sample in samples]
        sides = class_chips.sides(samples, ground) if ground and samples else settled
        if None in sides:
            self._found.findings.append(
                f"{sides.count(None):,} of {len(sides):,} chips are left out, as they touch held-out ones. "
                "A smaller data.chip_size keeps more"
            )
        items, names = [], {labels: self._names(labels) for labels in {source.labels for source in listed}}
        for (source, box, label), side in zip(samples, sides, strict=True):
            if side:
                name, chip = names[source.labels][label], Window(source.scene, box, size)
                items.append(_item(source, f"{box.top:06},{box.left:06},{label}", chip, side, name, None))
        return items

    def _blocks(self, listed: Sequence[Source], block: int) -> dict[Scene, blocks.Blocks]:
        """Return each scene's blocks, or none if the sides are settled."""
        fraction = self._config.held_out_fraction
        scenes = [source.scene for source in listed if fraction and source.side is None]
        return blocks.over(scenes, self._size, block, self._config.seed, fraction)

    def _names(self, labels: Labels) -> tuple[str, ...]:
        return tuple(self._keys.get(class_key(name), name) for name in labels.names)

    def _cuts(
        self, listed: Sequence[Source], cutting: Callable[[Source], Cut], unit: str
    ) -> Iterator[tuple[Source, Cut]]:
        on_nodata = 0
        for source in listed:
            try:
                source.labels.require_fit(source.scene)
                cut = cutting(source)
            except UnreadableImageError as error:
                is_its_own = str(error).startswith(f"{source.scene.path} ")
                self.failed.append((source.scene.path, error.reason if is_its_own else str(error)))
                continue
            self.scenes.append(source.scene)
            self.unlisted.update(cut.unlisted)
            on_nodata += cut.on_nodata
            if cut[0]:
                yield source, cut
            else:
                self.failed.append((source.scene.path, _why_unlabelled(source)))
        if on_nodata:
            self._found.findings.append(
                f"{on_nodata:,} labelled {unit} are left out, as their scenes have no data there"
            )


def _item(source: Source, place: str, chip: Window, side: Side, name: str, tags: tuple[str, ...] | None) -> Item:
    first, *rest = source.scene.files
    return Item(name, f"{source.name}@{place}", first, side=side, later_bands=tuple(rest), tags=tags, chip=chip)


def _why_unlabelled(source: Source) -> str:
    import shapely

    scene, labels = source.scene, source.labels
    if isinstance(labels, Vectors) and not labels.features_on(scene):
        theirs = in_words(tuple(shapely.total_bounds(labels.shapes)), labels.crs)
    elif isinstance(labels, LabelRaster) and labels.raster.is_placed and scene.is_placed:
        if shapely.intersects(shapely.box(*labels.raster.bounds()), shapely.box(*scene.bounds(crs=labels.raster.crs))):
            return f"{labels.path} gives none of its pixels a class"
        theirs = in_words(labels.raster.bounds(), labels.raster.crs)
    else:
        return f"{labels.path} gives none of its pixels a class"
    return (
        f"the labels do not overlap it: it covers {in_words(scene.bounds(), scene.crs)}, and {labels.path} covers "
        f"{theirs}. If they should, check the CRS of each"
    )


def _off_the_scenes(vectors: Vectors, scenes: Sequence[Scene], root: Path) -> Iterator[str]:
    every = set(vectors.features.tolist())
    if off := every.difference(*map(vectors.features_on, scenes)):
        yield f"{len(off):,} of the {len(every):,} features of {vectors.path} lie on no scene of {root}"
