"""Bringing a cache of examples up to date, at the cost of only the images that are new to it."""

import logging
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fedrs_common import storage
from fedrs_common.imagery.patches import View
from fedrs_common.imagery.shares import ImageFile
from fedrs_common.protocol.plan import Plan
from fedrs_common.tasks import Label
from fedrs_common.training import examples, origins
from fedrs_common.training.examples import Encode, Examples, Holdings, Row, Views
from fedrs_common.training.origins import Origins

log = logging.getLogger(__name__)


class Images(NamedTuple):
    total: int
    """Those that cannot be read included."""
    views: Views
    files: Sequence[ImageFile] = ()
    """One for each place, if the images are files on this machine."""

    def stamp(self, place: int) -> str:
        return self.files[place].stamp if self.files else ""


class _Image(NamedTuple):
    place: int
    label: Label
    held_out: bool
    content: str
    view: View | None = None
    """None if it was not decoded."""


@dataclass
class _Earlier:
    """What earlier caches hold."""

    rows: dict[str, tuple[Examples, int]] = field(default_factory=dict)
    """By content."""
    files: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """By stamp: the content, and whether it was held out."""

    def add(self, holdings: Holdings, known: Origins) -> None:
        for side, entries in ((holdings.train, known.train), (holdings.held_out, known.held_out)):
            for number, (content, stamp) in enumerate(entries):
                self.rows[content] = side, number
                if stamp:
                    self.files[stamp] = content, side is holdings.held_out


def obtain(
    folder: Path,
    plan: Plan,
    images: Images,
    encode: Encode | None,
    progress: Callable[[int], None] = lambda done: None,
) -> Holdings:
    """Open the cache in `folder`, or make it from the new images and from the caches beside it, which are removed."""
    encoding, earlier = _encoding(plan), _Earlier()
    holdings = examples.load(folder, images.total)
    known = None if holdings is None else _origins(folder, holdings, encoding, images)
    if holdings is None or known is None or not _is_current(holdings, known, images):
        if holdings is not None and known is not None:
            earlier.add(holdings, known)
        useful = [other for other in folder.parent.glob("*/") if other != folder and _take(other, encoding, earlier)]
        _remove_beside(folder, useful)
        holdings, known = _rebuilt(folder, encoding, images, encode, earlier, progress)
    _remove_beside(folder)
    contents = (content for content, _ in known.train)
    return replace(holdings, training_digest=origins.digest(contents, holdings.train.labels, plan.config.classes))


def _encoding(plan: Plan) -> str:
    """The classes and the head do not enter into features."""
    if not plan.blueprint.frozen:
        return "pixels"
    key = storage.fingerprint(plan.backbone_sha256, plan.blueprint.model_dump(exclude={"classes", "head"}))
    return examples.in_precision(key, plan.config.model.precision)


def _origins(folder: Path, holdings: Holdings, encoding: str, images: Images) -> Origins | None:
    """A cache that lacks them is given them, for which its images are decoded but not encoded."""
    if (known := origins.read(folder)) is not None:
        return known if _fit(known, holdings, encoding) else None
    known = Origins(encoding)
    for view in images.views(holdings.places):
        known.add(origins.content_of(view), images.stamp(view.place), held_out=view.held_out)
    if not _fit(known, holdings, encoding):
        return None
    origins.write(folder, known)
    return known


def _fit(known: Origins, holdings: Holdings, encoding: str) -> bool:
    same_rows = (len(known.train), len(known.held_out)) == (len(holdings.train), len(holdings.held_out))
    return same_rows and known.encoding == encoding


def _is_current(holdings: Holdings, known: Origins, images: Images) -> bool:
    """A cache's name follows from names, sizes and times, which a file that replaces another may share with it."""
    stamps = {stamp for _, stamp in (*known.train, *known.held_out)}
    if stamps != {images.stamp(place) for place in holdings.places}:
        return False
    gaps = sorted(set(range(images.total)).difference(holdings.places))
    if gaps and next(iter(images.views(gaps)), None) is not None:
        log.info("An image that was skipped can be read, so it is taken in")
        return False
    return True


def _take(folder: Path, encoding: str, earlier: _Earlier) -> bool:
    """Add a cache to `earlier`, if it is sound and was encoded alike."""
    known = origins.read(folder)
    if known is None or known.encoding != encoding:
        return False
    holdings = examples.load(folder, len(known.train) + len(known.held_out))
    if holdings is None or not _fit(known, holdings, encoding):
        return False
    earlier.add(holdings, known)
    return True


def _remove_beside(folder: Path, spared: Collection[Path] = ()) -> None:
    for other in set(folder.parent.glob("*/")) - {folder, *spared}:
        shutil.rmtree(other)


def _rebuilt(
    folder: Path,
    encoding: str,
    images: Images,
    encode: Encode | None,
    earlier: _Earlier,
    progress: Callable[[int], None],
) -> tuple[Holdings, Origins]:
    """The earlier caches stay until the new one is whole, so a stop on the way loses none of their rows."""
    known = Origins(encoding)

    def batches() -> Iterator[list[Row]]:
        remaining = _identified(images, earlier)
        while batch := list(islice(remaining, examples.BATCH)):
            for image in batch:
                known.add(image.content, images.stamp(image.place), held_out=image.held_out)
            yield _rows(batch, earlier, encode)

    draft = folder.with_name(f".draft-{secrets.token_hex(8)}")
    draft.mkdir(parents=True)
    written = examples.write(draft, batches(), progress)
    origins.write(draft, known)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    if earlier.rows:
        new = sum(content not in earlier.rows for content, _ in (*known.train, *known.held_out))
        log.info("%d of %d images are new, and the others were in the cache", new, len(written.places))
    return written.moved_to(folder), known


def _identified(images: Images, earlier: _Earlier) -> Iterator[_Image]:
    """The images that can be read, in order. Only those whose files are new or changed are decoded."""
    unchanged = {place for place, file in enumerate(images.files) if file.stamp in earlier.files}
    views = iter(images.views([place for place in range(images.total) if place not in unchanged]))
    view = next(views, None)
    for place in range(images.total):
        if place in unchanged:
            file = images.files[place]
            content, was_held_out = earlier.files[file.stamp]
            yield _Image(place, file.label, was_held_out if file.held_out is None else file.held_out, content)
        elif view is not None and view.place == place:
            yield _Image(place, view.label, view.held_out, origins.content_of(view), view)
            view = next(views, None)


def _rows(batch: Sequence[_Image], earlier: _Earlier, encode: Encode | None) -> list[Row]:
    new = [image.view for image in batch if image.view is not None and image.content not in earlier.rows]
    fresh = {row.place: row for row in examples.rows_of(new, encode)} if new else {}

    def taken_over(image: _Image) -> Row:
        side, number = earlier.rows[image.content]
        return Row(side.row(number), image.label, image.held_out, image.place)

    return [fresh[image.place] if image.place in fresh else taken_over(image) for image in batch]
