"""The map's own file: a draft that is written in any order, and then a Cloud-Optimised GeoTIFF."""

import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil

from fedrs.predict.mapping.contents import Contents
from fedrs_common.imagery.rasters.opening import OpenScene

TILE = 512
_EXTRA_SAMPLES, _SHORT, _UNSPECIFIED, _ALPHA = 338, 3, 0, 2


@contextmanager
def drafted(path: Path, scene: OpenScene, bands: Contents, tags: Mapping[str, object]) -> Iterator[Any]:
    """Yield a GeoTIFF to write, on the scene's own grid."""
    size = {"width": scene.dataset.width, "height": scene.dataset.height, "count": len(bands.descriptions)}
    values = {"dtype": bands.dtype, "nodata": bands.nodata}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "interleave": "band", "bigtiff": "if_safer"}
    options = {"compress": "deflate", "zlevel": 1, "photometric": "palette" if bands.is_paletted else "minisblack"}
    with rasterio.open(
        path, "w", driver="GTiff", **scene.place.profile, **size, **values, **layout, **options
    ) as draft:
        if bands.is_paletted:
            draft.write_colormap(1, dict(zip(bands.values, bands.colours, strict=True)))
        draft.descriptions = bands.descriptions
        draft.update_tags(**tags, **bands.tags)
        draft.update_tags(ns="GEOLOCATION", **scene.dataset.tags(ns="GEOLOCATION"))
        yield draft


def optimise(draft: Path, out: Path, bands: Contents) -> None:
    """The overviews take the nearest pixel, as the mean of two classes is no class."""
    options = {"compress": "deflate", "resampling": "nearest", "bigtiff": "if_safer", "copy_src_mdd": "YES"}
    rasterio.shutil.copy(draft, out, driver="COG", **options)
    if bands.is_paletted:
        _untag_alpha(out)


def _untag_alpha(path: Path) -> None:
    """GDAL's copy tags any band after a palette as alpha, which would show the confidence as transparency.

    It has no option against that, and correcting the tag through GDAL would undo the optimised layout.
    """
    with rasterio.open(path) as result:
        levels = [None, *range(len(result.overviews(1)))]
        directories = [int(result.get_tag_item("IFD_OFFSET", "TIFF", 1, level)) for level in levels]
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        is_big = b"+" in content[2:4]
        count, entry = (struct.Struct(form) for form in (("=Q", "=HHQH6x") if is_big else ("=H", "=HHIH2x")))
        for directory in directories:
            first = directory + count.size
            for at in range(first, first + count.unpack_from(content, directory)[0] * entry.size, entry.size):
                if entry.unpack_from(content, at) == (_EXTRA_SAMPLES, _SHORT, 1, _ALPHA):
                    entry.pack_into(content, at, _EXTRA_SAMPLES, _SHORT, 1, _UNSPECIFIED)
