"""A map is right on the ground, however its source is stored and placed."""

import shutil
import socket

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.vrt import WarpedVRT

import fedrs
from fedrs.predict import maps
from fedrs_common.errors import InputError
from fedrs_common.imagery import samples
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.sensor import Sensor
from tests.support.images import CLASSES, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

NORTH_UP = Affine(10, 0, 500_000, 0, -10, 5_000_000)
LAYOUT = np.array([[0, 1, 2], [2, 2, 1]])
GROUND = np.concatenate(
    [np.concatenate([samples.scene(CLASSES[label], 70, 32).clip(1) for label in row], axis=1) for row in LAYOUT]
).transpose(2, 0, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on scenes of 32 pixels of 10 m."""
    root = tmp_path_factory.mktemp("maps")
    for name in CLASSES:
        for number in range(12):
            write_raster(root / "scenes" / name / f"{number}.tif", samples.scene(name, number, 32).transpose(2, 0, 1))
    training = {"rounds": 10, "batch_size": 8, "lr": 0.005, "evaluate_every": 10}
    config = {"data": {"path": root / "scenes", "image_size": 32}, "stations": {"count": 1}, "training": training}
    fedrs.simulate(config, out=root / "run")
    return root / "run"


@pytest.fixture
def mapped(run, tmp_path):
    def write(source, window=None, **own):
        model, out = fedrs.load_model(run), tmp_path / "maps" / f"{source.stem}.tif"
        out.parent.mkdir(exist_ok=True)
        model.read_as(Sensor(**own))
        preview = np.asarray(Image.open(maps.write_map(model, source, out, window)))
        with rasterio.open(out) as result:
            return (
                result.read(1),
                {**result.profile, **result.tags(), "gcps": result.gcps, "rpcs": result.rpcs},
                preview,
            )

    return write


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, -1])
@pytest.mark.parametrize("columns", [1, -1])
def test_the_same_ground_gives_the_same_map_whichever_way_it_is_stored(mapped, tmp_path, transposed, rows, columns):
    ground = GROUND[:, :60, :90]
    stored = ground[:, ::rows, ::columns]
    transform = NORTH_UP @ Affine(columns, 0, 90 * (columns < 0), 0, rows, 60 * (rows < 0))
    if transposed:
        stored, transform = stored.swapaxes(1, 2), transform @ Affine(0, 1, 0, 1, 0, 0)
    north, _, north_preview = mapped(write_raster(tmp_path / "north.tif", ground))
    classes, profile, preview = mapped(write_raster(tmp_path / "other.tif", stored, transform=transform))
    assert np.array_equal(north[::32, ::32], LAYOUT)
    assert profile["transform"] == transform
    assert np.array_equal((classes.T if transposed else classes)[::rows, ::columns], north)
    assert np.array_equal(preview, north_preview)


@pytest.mark.parametrize(
    ("name", "world"), [("a.jpg", "a.jgw"), ("a.png", "a.pgw"), ("a.bmp", "a.wld"), ("a.tif", "a.tfw")]
)
def test_a_picture_is_placed_by_its_world_file_and_its_prj(mapped, tmp_path, name, world):
    Image.fromarray(GROUND.transpose(1, 2, 0)).save(tmp_path / name)
    (tmp_path / world).write_text("10\n0\n0\n-10\n500005\n4999995\n")
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(32632).to_wkt())
    classes, profile, _ = mapped(tmp_path / name)
    assert np.array_equal(classes[::32, ::32], LAYOUT)
    assert (profile["transform"], profile["crs"]) == (NORTH_UP, "EPSG:32632")


@pytest.mark.slow
@pytest.mark.parametrize("crs", ["EPSG:32632", rasterio.CRS()])
def test_control_points_turn_a_scene_and_go_to_its_map(mapped, tmp_path, crs):
    points = [GroundControlPoint(row, col, 500_000 + 10 * col, 10 * row) for row in (0, 64) for col in (0, 96)]
    source = write_raster(tmp_path / "a.tif", GROUND[:, ::-1], transform=None, gcps=points, crs=crs)
    classes, profile, preview = mapped(source)
    assert np.array_equal(classes[::-32, ::32], LAYOUT)
    assert [(point.x, point.y) for point in profile["gcps"][0]] == [(point.x, point.y) for point in points]
    assert np.array_equal(preview, mapped(write_raster(tmp_path / "north.tif", GROUND))[2])


def test_rpcs_give_a_resolution_and_go_to_the_map(mapped, tmp_path, caplog):
    def term(index, value=1.0):
        return [value * (place == index) for place in range(20)]

    degrees = 10 / 111_195
    rpcs = RPC(0, 100, 0, 32 * degrees, term(0), term(2, -1.0), 32, 32, 9, 48 * degrees, term(0), term(1), 48, 48)
    classes, profile, _ = mapped(write_raster(tmp_path / "a.tif", GROUND, transform=None, crs=None, rpcs=rpcs))
    assert np.array_equal(classes[::32, ::32], LAYOUT)
    assert profile["rpcs"].long_off == 9
    assert not caplog.text


def test_a_picture_with_no_place_is_mapped_as_it_is_shown_with_a_warning(mapped, tmp_path, caplog):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GROUND.transpose(1, 2, 0))).save(tmp_path / "a.jpg", exif=exif)
    classes, profile, preview = mapped(tmp_path / "a.jpg")
    assert np.array_equal(np.rot90(classes, -1)[::32, ::32], LAYOUT)
    assert profile["transform"].is_identity
    assert np.array_equal(preview, mapped(write_raster(tmp_path / "north.tif", GROUND))[2])
    assert "a.jpg is not known" in caplog.text


@pytest.mark.slow
def test_a_declared_black_border_is_not_mapped(mapped, tmp_path):
    source = write_raster(tmp_path / "a.tif", GROUND * (np.arange(96) >= 48).astype("uint8"))
    assert 255 not in mapped(source)[0]
    assert np.array_equal((mapped(source, nodata=(0,))[0] == 255).all(axis=0), np.arange(96) < 48)


@pytest.mark.slow
def test_a_vrt_a_gtif_and_a_folder_of_bands_give_the_map_of_their_pixels(mapped, tmp_path):
    tile = write_raster(tmp_path / "tile.tif", GROUND)
    rasterio.shutil.copy(tile, tmp_path / "mosaic.vrt", driver="VRT")
    (tmp_path / "nested.vrt").write_text((tmp_path / "mosaic.vrt").read_text().replace("tile.tif", "mosaic.vrt"))
    with rasterio.open(tile) as source, WarpedVRT(source) as warped:
        rasterio.shutil.copy(warped, tmp_path / "warped.vrt", driver="VRT")
    shutil.copy(tile, tmp_path / "copy.gtif")
    for name, band in zip(("red", "green", "blue"), GROUND, strict=True):
        write_raster(tmp_path / "bands" / f"{name}.tif", band[None])
    for name in ("mosaic.vrt", "nested.vrt", "warped.vrt", "copy.gtif", "bands"):
        classes, profile, _ = mapped(tmp_path / name)
        assert np.array_equal(classes, mapped(tile)[0])
        assert profile["transform"] == NORTH_UP


def vrt(source, band=""):
    content = f'<VRTRasterBand band="1" {band}>{source}</VRTRasterBand>'
    return f'<VRTDataset rasterXSize="9" rasterYSize="9">{content}</VRTDataset>'


def simple(name):
    return f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename></SimpleSource>'


@pytest.mark.parametrize(
    "files",
    [
        {"a.vrt": vrt(simple("URL"))},
        {"a.vrt": vrt(simple("/vsicurl/URL"))},
        {"a.vrt": vrt(simple("WMS:HOST"))},
        {"a.vrt": vrt(simple("URL").replace("SourceFilename", "SOURCEFILENAME"))},
        {"a.vrt": vrt('<SimpleSource SourceFilename="WMS:HOST"/>')},
        {"a.vrt": vrt(simple("b.vrt")), "b.vrt": vrt(simple("URL"))},
        {"a.vrt": vrt(simple("b.tif")), "b.tif": vrt(simple("URL"))},
        {"a.vrt": vrt(simple("tile.tif")), "tile.tif.ovr": vrt(simple("URL"))},
        {"a.vrt": vrt(simple("tile.tif")), "tile.tif.msk": vrt(simple("URL"))},
        {"a.vrt": vrt(simple("a.vrt"))},
        {"a.vrt": vrt(simple("tile.tif"), 'subClass="VRTDerivedRasterBand"')},
    ],
)
def test_a_vrt_that_reaches_beyond_local_rasters_is_refused_and_nothing_is_called(tmp_path, files):
    write_raster(tmp_path / "tile.tif", GROUND)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace("URL", "http://HOST/a.tif").replace("HOST", host))
        with pytest.raises(InputError), rasterio.Env(GDAL_HTTP_TIMEOUT=1), opened(tmp_path / "a.vrt") as scene:
            scene.read()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32632", Affine(5, 0, 500_000, 0, -5, 5_000_000)),
        ("EPSG:4326", Affine(10 / 111_195, 0, 9, 0, -5 / 111_195, 60)),
        ("EPSG:3857", Affine(10, 0, 0, 0, -10, 8_399_738)),
        ("EPSG:2263", Affine(16.4, 0, 1_000_000, 0, -16.4, 200_000)),
    ],
)
def test_a_window_covers_the_ground_of_a_training_scene(mapped, tmp_path, crs, transform, caplog):
    finer = GROUND.repeat(2, 1).repeat(2, 2)
    classes, profile, _ = mapped(write_raster(tmp_path / "a.tif", finer, crs=crs, transform=transform))
    assert profile["WINDOW"] == "64"
    assert np.array_equal(classes[::64, ::64], LAYOUT)
    assert not caplog.text


@pytest.mark.parametrize(("pixel_m", "window"), [(300, None), (30, None), (10, 96), (0.1, None)])
def test_other_ground_than_the_model_knows_is_warned_of(mapped, tmp_path, pixel_m, window, caplog):
    mapped(write_raster(tmp_path / "a.tif", GROUND, pixel_m=pixel_m), window)
    assert "trained on scenes of 320" in caplog.text
