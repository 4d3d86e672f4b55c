"""Products as they are delivered: files of bands, and a file of metadata that says what they hold.

Among a scene's files, that of a product's metadata stands for the whole product.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.products import landsat, sentinel2, stac
from fedrs_common.imagery.rasters.raster import Product, UnreadableImageError

_KINDS = (sentinel2, landsat, stac)
_MISSING = "it is missing, and without it the values of its product are no reflectances. Download it to that place"
_AS_FILES = ContextVar("as_files", default=False)


class Found(NamedTuple):
    scenes: list[tuple[Path, ...]]
    """The files of each product, with its metadata last."""
    skipped: list[tuple[Path, str]]
    others: set[Path]
    """The paths that belong to no product. Its previews and its other layers are in none of the three."""


def is_metadata(path: Path) -> bool:
    return any(kind.is_metadata(path) for kind in _KINDS)


def metadata_in(folder: Path) -> list[Path]:
    """Return that of the products in a folder or just below it, by which one with no band at all is still found."""
    patterns = (f"{below}{name}" for below in ("", "[!._]*/") for name in ("MTD_MSIL*.xml", "L*_MTL.xml"))
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if is_metadata(path))


def expected_metadata(raster: Path) -> Path | None:
    """Return the metadata file that a raster's name says it came with, which may be missing."""
    return sentinel2.metadata_of(raster) or landsat.metadata_of(raster)


def read(metadata: Path) -> Product:
    kind = next(kind for kind in _KINDS if kind.is_metadata(metadata))
    try:
        product: Product = kind.read(metadata)
    except OSError as error:
        raise UnreadableImageError(metadata, error.strerror) from error
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else f"is damaged ({error})"
        raise UnreadableImageError(metadata, f"it {problem}. Download it again") from error
    if not any(band.is_measured for bands in product.layers.values() for band in bands):
        such = f", such as {next(iter(product.missing.values()))}" if product.missing else ""
        raise UnreadableImageError(metadata, f"the files of its bands are missing{such}. Download them to its folder")
    return product


@contextmanager
def as_files(is_on: bool) -> Iterator[None]:
    """Meanwhile, leave a product's files to be grouped by their names, as a model that ignores products had them.

    A whole SAFE folder stays one scene, of the same bands, as names alone do not tell them from its other layers.
    """
    token = _AS_FILES.set(is_on)
    try:
        yield
    finally:
        _AS_FILES.reset(token)


def among(paths: Sequence[Path]) -> Found:
    """Find the products among rasters and files of metadata. A raster that is picked out of one stays a raster."""
    found, members = Found([], [], set()), dict[Path, set[Path]]()
    if _AS_FILES.get():
        found.others.update(path for path in paths if not (is_metadata(path) or _is_of_a_safe(path)))
        paths = list(filter(_is_of_a_safe, paths))
    items = stac.Items(paths)
    for path in paths:
        (members.setdefault(metadata, set()) if (metadata := _metadata_of(path, items)) else found.others).add(path)
    for metadata, own in members.items():
        is_named = any(map(is_metadata, own))
        try:
            layers = read(metadata).layers
        except UnreadableImageError as error:
            if is_named or len(own) > 1:
                found.skipped.append((metadata, error.reason if metadata.exists() else _MISSING))
                continue
        else:
            if is_named or own >= layers.keys():
                found.scenes.append((*layers, metadata))
                continue
        found.others.update(own)
    found.skipped.extend(items.damaged.items())
    return found


def _is_of_a_safe(path: Path) -> bool:
    return sentinel2.is_metadata(metadata := sentinel2.metadata_of(path) or path) and metadata.exists()


def _metadata_of(path: Path, items: stac.Items) -> Path | None:
    """A product's own metadata wins over a STAC item, which stands in for it only if it has the same facts."""
    if stac.is_metadata(path):
        return next(filter(None, (_metadata_of(raster, items) for raster in items.rasters_of(path))), path)
    if is_metadata(path):
        return path
    own, item = expected_metadata(path), items.of(path)
    return item if item and not (own and (own.exists() or not stac.calibrates(item))) else own


def split(files: Sequence[Path]) -> list[Product | tuple[Path, ...]]:
    """Return each scene among the files of one scene or of a series: a product, or its own files."""
    products = [read(path) for path in files if is_metadata(path)]
    taken = {path for product in products for path in (product.metadata, *product.layers)}
    runs = itertools.groupby((path for path in files if path not in taken), band_names.scene_of)
    return [*products, *(tuple(run) for _, run in runs)]
