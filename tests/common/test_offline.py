"""Files that name an address. Each is that of a server on loopback, which counts what reaches it."""

import json
import sqlite3
from contextlib import closing
from xml.sax.saxutils import escape

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.crs import CRS
from rasterio.errors import RasterioIOError

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.rasters import files
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Box
from tests.support.capped import capped
from tests.support.images import noise, write_raster
from tests.support.labels import write_vectors
from tests.support.loopback import web_server

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = noise(3, 0, 255, np.uint8, side=64)
WMS = (
    '<GDAL_WMS><Service name="TiledWMS"><ServerUrl>URL/</ServerUrl>'
    "<TiledGroupName>a</TiledGroupName></Service></GDAL_WMS>"
)
SPELLINGS = ["URL/a.tif", "/vsicurl/URL/a.tif", "/vsicurl_streaming/URL/a.tif", "/vsizip//vsicurl/URL/a.zip/a.tif", WMS]
MOSAIC = """<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand band="1"><SimpleSource>
<SourceFilename relativeToVRT="1">tile.tif</SourceFilename><SrcRect xOff="0" yOff="0" xSize="64" ySize="64"/>
<DstRect xOff="0" yOff="0" xSize="16" ySize="16"/></SimpleSource></VRTRasterBand></VRTDataset>"""


@pytest.fixture
def server():
    with web_server() as started:
        yield started
        assert started.connections == 0


def name_overviews(path, address):
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=address)


def notes(address, key="OVERVIEW_FILE"):
    return f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="{key}">{escape(address)}</MDI></Metadata></PAMDataset>'


def read_in_full_and_coarsely(path):
    with opened(path) as scene:
        return scene.read().values, scene.stored(Box(0, 0, scene.width, scene.height), step=8)


@pytest.mark.parametrize("spelling", [*SPELLINGS, 'NETCDF:"URL/a.nc":a'])
@pytest.mark.parametrize("place", ["tile.tif", "tile.tif.ovr", "tile.tif.msk", "notes"])
@pytest.mark.parametrize("read", ["tile.tif", "mosaic.vrt"])
def test_overviews_at_an_address_are_not_fetched(server, tmp_path, monkeypatch, spelling, place, read):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = spelling.replace("URL", server.url)
    write_raster(tmp_path / "tile.tif", PIXELS)
    (tmp_path / "mosaic.vrt").write_text(MOSAIC)
    if place == "notes":
        (tmp_path / "tile.tif.aux.xml").write_text(notes(address, key="OVERVIEW&#95;FILE"))
    else:
        name_overviews(other := write_raster(tmp_path / "other.tif", PIXELS), address)
        other.replace(tmp_path / place)
    with pytest.raises(InputError, match="names overviews in another place"):
        read_in_full_and_coarsely(tmp_path / read)


@pytest.mark.parametrize("name", ["tile.png", "tile.jp2"])
def test_nor_are_those_of_other_formats(server, tmp_path, name):
    write_raster(tmp_path / name, PIXELS)
    (tmp_path / f"{name}.aux.xml").write_text(notes(f'NETCDF:"{server.url}/a.nc":a', key="OVERVIEW&#95;FILE"))
    with pytest.raises(InputError, match="names overviews in another place"):
        read_in_full_and_coarsely(tmp_path / name)


@pytest.mark.parametrize("name", ["tile.aux", "tile.tif.aux"])
def test_a_web_service_under_the_name_of_pyramids_is_not_called(server, tmp_path, name):
    (tmp_path / name).write_text("EHFA_HEADER_TAG" + WMS.replace("URL", server.url))
    with pytest.raises(InputError, match="is not ERDAS's"):
        read_in_full_and_coarsely(write_raster(tmp_path / "tile.tif", PIXELS))


@pytest.mark.parametrize(("option", "made"), [("TIFF_USE_OVR", "tile.tif.ovr"), ("USE_RRD", "tile.aux")])
def test_ordinary_overviews_beside_a_raster_are_no_obstacle(tmp_path, option, made):
    with rasterio.Env(**{option: True}), rasterio.open(write_raster(tmp_path / "tile.tif", PIXELS), "r+") as raster:
        raster.build_overviews([2, 4])
    assert (tmp_path / made).exists()
    np.testing.assert_array_equal(read_in_full_and_coarsely(tmp_path / "tile.tif")[0], PIXELS)
    (tmp_path / made).write_bytes((tmp_path / made).read_bytes()[:20])
    np.testing.assert_array_equal(read_in_full_and_coarsely(tmp_path / "tile.tif")[0], PIXELS)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_gdal_has_no_network_during_a_read_and_has_it_again_afterwards(spelling):
    with web_server() as server:
        address = spelling.replace("URL", server.url)
        with files.reading():
            with files.reading():
                pass
            with pytest.raises(RasterioIOError):
                rasterio.open(address)
        assert server.connections == 0
        with pytest.raises(RasterioIOError):
            rasterio.open(address.replace("/a.", "/b."))
        assert server.connections > 0


def geojson(path, crs, on_geometry=False):
    geometry = {"type": "Point", "coordinates": [9, 45], **({"crs": crs} if on_geometry else {})}
    features = [{"type": "Feature", "properties": {"class": "water"}, "geometry": geometry}]
    path.write_text(
        json.dumps({"type": "FeatureCollection", "features": features} | ({} if on_geometry else {"crs": crs}))
    )
    return path


@pytest.mark.parametrize(("kind", "key"), [("link", "href"), ("URL", "url"), ("name", "name")])
@pytest.mark.parametrize("on_geometry", [False, True])
def test_a_geojsons_crs_is_not_fetched(server, tmp_path, monkeypatch, kind, key, on_geometry):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = geojson(tmp_path / "a.geojson", {"type": kind, "properties": {key: f"{server.url}/crs"}}, on_geometry)
    if kind == "name":  # GDAL passes over a name that it does not know.
        assert vector_files.read(file, Data()).names == ("water",)
        return
    with pytest.raises(InputError, match=f"needs {server.url}/crs, and fedrs fetches no address.*ogr2ogr -a_srs"):
        vector_files.read(file, Data())
    ordinary = geojson(tmp_path / "b.geojson", {"type": "name", "properties": {"name": "EPSG:4258"}})
    assert CRS.from_wkt(vector_files.read(ordinary, Data()).crs).to_epsg() == 4258


def test_a_geopackages_virtual_table_is_not_fetched(server, tmp_path):
    file = write_vectors(tmp_path / "a.gpkg", [("water", shapely.box(0, 0, 9, 9))])
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA writable_schema = ON")
        made_by = f"CREATE VIRTUAL TABLE far USING VirtualOGR('/vsicurl/{server.url}/a.geojson')"
        database.execute("INSERT INTO sqlite_master VALUES ('table', 'far', 'far', 0, ?)", [made_by])
        database.execute("INSERT INTO gpkg_contents (table_name, data_type) VALUES ('far', 'attributes')")
    assert vector_files.read(file, Data()).names == ("water",)


@pytest.mark.slow
def test_a_grid_that_a_crs_names_is_not_fetched_where_proj_may_use_the_network(server, tmp_path, monkeypatch):
    crs = CRS.from_string(f"+proj=utm +zone=32 +ellps=intl +nadgrids={server.url}/grid.tif")
    tile = write_raster(tmp_path / "tile.png", PIXELS, crs=crs)
    labels = write_vectors(tmp_path / "a.gpkg", [("water", shapely.box(0, 0, 9, 9))], stated=crs.to_wkt())
    monkeypatch.setenv("PROJ_NETWORK", "ON")
    imports = """
from fedrs_common.config.sections import Data
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.rasters.opening import opened
def pixel_m(path):
    with opened(path) as scene:
        return scene.pixel_m
"""
    said = capped(imports, "pixel_m(path) if path.suffix == '.png' else vector_files.read(path, Data())", tile, labels)
    assert [line.startswith("Refused") and f"{server.url}/grid.tif" in line for line in said] == [True, True]
