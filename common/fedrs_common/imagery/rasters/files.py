"""Opening one raster in GDAL, once it is sure that neither it nor a file beside it leads anywhere else."""

import resource
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedrs_common.imagery.rasters import formats, offline
from fedrs_common.imagery.rasters.raster import UnreadableImageError

_GDAL_SETTINGS = {
    # It asks for each sidecar by name, and does not list a folder of a million files to find them.
    "GDAL_DISABLE_READDIR_ON_OPEN": True,
    # With it, a PNG that is cut short is read with no error.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}


@contextmanager
def reading() -> Iterator[ExitStack]:
    """Set GDAL up, with no network, and yield a stack for what is opened meanwhile."""
    import rasterio  # Only now, because most archives never need it.

    with rasterio.Env(**_GDAL_SETTINGS), offline.disconnected(rasterio._base), ExitStack() as stack:
        yield stack


def allow_open(count: int) -> None:
    """Raise this process's limit on open files, which a year of products can pass."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 2 * count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count if hard < 0 else min(2 * count, hard), hard))


def dataset(path: Path, driver: str, name: object = None) -> Any:
    """Open the file, or under `name` a page or a copy of it, within `reading`."""
    import rasterio

    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        opened = rasterio.open(name or path, driver=driver)
    # GDAL would open that file with any driver, and some have a network client of their own, as netCDF does.
    if opened.get_tag_item("OVERVIEW_FILE", "OVERVIEWS") is not None:
        opened.close()
        raise UnreadableImageError(
            path,
            "its metadata or its .aux.xml names overviews in another place (OVERVIEW_FILE). "
            "Remove that entry, or copy the raster with gdal_translate",
        )
    return opened


def require_plain_companions(path: Path) -> None:
    """Check the overviews and masks beside a file, which GDAL opens by itself and with any driver."""
    from rasterio.errors import RasterioIOError

    for companion, driver in formats.companions(path):
        require_plain_companions(companion)
        with suppress(RasterioIOError):  # GDAL does without one that is damaged.
            dataset(companion, driver).close()


def require_local_grids(crs: Any, path: Path) -> None:
    if address := crs and offline.remote_grid(crs if isinstance(crs, str) else crs.to_wkt()):
        raise UnreadableImageError(
            path, f"its CRS names the grid {address}, which is not fetched. Give it a CRS with gdal_edit -a_srs"
        )
