"""Reading a GeoPackage, a Shapefile, a FlatGeobuf or a GeoJSON, and naming what is wrong with it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.shapes.features import Choice, Features, text
from fedrs_common.imagery.rasters import formats, offline
from fedrs_common.tensors import Array
from fedrs_common.text_files import other_encoding

# Left to itself, GDAL would also open formats that point at other files and hosts.
SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb\x03", ".geojson": b"", ".json": b""}
_BYTE_FOR_BYTE = "ISO-8859-1"
# A .dbf has a byte for its code page. Programs write this value whatever they used, and GDAL takes it for Latin-1.
_CODE_PAGE_BYTE, _SYSTEM_CODE_PAGE = 29, b"\x57"


def beside(path: Path, suffix: str) -> list[Path]:
    return [path.with_suffix(suffix), path.with_suffix(suffix.upper())]


@contextmanager
def reading(path: Path) -> Iterator[list[str]]:
    """Keep GDAL off the network, and put its errors in words. Yield a list that gains each address it asks for."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with offline.disconnected(pyogrio._ogr) as addresses, warnings.catch_warnings(action="ignore"):
            yield addresses
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"{path} cannot be read: {str(error).rstrip('.')}. Save it again as a GeoPackage.") from None
    except UnicodeError:
        cure = "Correct its .cpg file" if path.suffix.lower() == ".shp" else "Save it again as UTF-8"
        raise InputError(f"{path} is not text in UTF-8. {cure}.") from None


def shapes_of(geometries: Array) -> Array:
    import shapely

    with np.errstate(invalid="ignore"):
        return np.asarray(shapely.force_2d(shapely.from_wkb(geometries, on_invalid="fix")))


def read(path: Path, encoding: str, choose: Choice) -> Features:
    signature = SIGNATURES[path.suffix.lower()]
    if not formats.head_of(path).startswith(signature):
        raise InputError(f"{path} is not what its name says. Save it again as a GeoPackage.")
    with reading(path) as addresses:
        found = _features(path, str(path.absolute()) if signature else f"GeoJSON:{path.absolute()}", encoding, choose)
    # Without it, GDAL would take the coordinates for longitude and latitude.
    if address := next(iter(addresses), offline.remote_grid(found.crs or "")):
        raise InputError(
            f"The CRS of {path} needs {address}, and fedrs fetches no address that it finds in a file. "
            f"Say which CRS it is: ogr2ogr -a_srs EPSG:CODE labels.gpkg {path.name}"
        )
    return found


def _features(path: Path, source: str, encoding: str, choose: Choice) -> Features:
    import pyogrio

    read_as = _BYTE_FOR_BYTE if _names_no_encoding(path) else None

    def decoded(values: Array) -> list[Any]:
        """GDAL would drop the bytes that an encoding lacks, so it passes them on and they are decoded here."""
        try:
            return [
                one.encode(read_as).decode(encoding) if read_as and isinstance(one, str) else one
                for one in values.tolist()
            ]
        except UnicodeError:
            raise other_encoding(path, encoding, "a GeoPackage") from None

    layers = [name for name, kind in pyogrio.list_layers(source) if kind]
    stored = {layer: pyogrio.read_info(source, layer=layer, encoding=read_as)["fields"] for layer in layers}
    fields = {layer: decoded(names) for layer, names in stored.items()}
    layer, chosen = choose(fields)
    columns = [stored[layer][fields[layer].index(field)] for field in chosen]
    meta, ids, geometries, values = pyogrio.raw.read(
        source, layer=layer, encoding=read_as, columns=columns, return_fids=True
    )
    texts = (list(map(text, decoded(cells))) for cells in values)
    return Features(meta["crs"], ids, shapes_of(geometries), dict(zip(decoded(meta["fields"]), texts, strict=True)))


def _names_no_encoding(path: Path) -> bool:
    """Whether it is a Shapefile whose .cpg and .dbf name no encoding that GDAL knows."""
    import pyogrio

    if path.suffix.lower() != ".shp":
        return False
    if pyogrio.read_info(path.absolute())["encoding"] != "UTF-8":  # GDAL turns those that it knows into UTF-8.
        return True
    heads = (formats.head_of(file) for file in beside(path, ".dbf") if file.exists())
    has_cpg = any(file.exists() and file.stat().st_size for file in beside(path, ".cpg"))
    return not has_cpg and any(head.startswith(_SYSTEM_CODE_PAGE, _CODE_PAGE_BYTE) for head in heads)
