"""Labels with long edges, and labels and scenes across the date line."""

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import Affine, warp
from rasterio.crs import CRS
from shapely import box

from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters import plots
from fedrs_common.imagery.rasters.outlines import Outline, on_same_ground
from fedrs_common.imagery.rasters.plots import Plot
from fedrs_common.tasks import UNLABELLED
from tests.support.images import write_raster
from tests.support.labels import all_labels, write_scene

DEGREES, WEST_OF_IT, EAST_OF_IT, MERCATOR = "EPSG:4326", "EPSG:32760", "EPSG:32701", "EPSG:3857"
SIDE = 48


def grid_around(longitude, latitude, crs, pixel=100):
    if crs == DEGREES:
        x, y, pixel = longitude, latitude, pixel / 1e5
    else:
        (x,), (y,) = warp.transform(DEGREES, crs, [longitude], [latitude])
    return Affine(pixel, 0, x - pixel * SIDE / 2, 0, -pixel, y + pixel * SIDE / 2)


def middles(grid, crs):
    """The longitude of each pixel, from 0 to 360, and its latitude."""
    rows, columns = np.indices((SIDE, SIDE)).reshape(2, -1) + 0.5
    longitudes, latitudes = np.reshape(warp.transform(crs, DEGREES, *grid @ (columns, rows)), (2, SIDE, SIDE))
    return longitudes % 360, latitudes


def written(path, shapes, crs=DEGREES):
    outlines = list(shapes.values())
    outlines = shapely.transform(outlines, lambda xy: np.transpose(warp.transform(DEGREES, crs, *xy.T)))
    cells = [np.array(list(shapes), object)]
    pyogrio.raw.write(str(path), shapely.to_wkb(outlines), cells, ["class"], crs=crs, geometry_type="Unknown")
    return path


def labels_on(tmp_path, grid, crs, file, **keys):
    scene = write_scene(tmp_path / "scene.tif", SIDE, SIDE, crs=crs, transform=grid)
    return all_labels(scene, (SIDE, SIDE), labels=file, **keys)[1]


@pytest.mark.parametrize("reach", [1, 120])
def test_a_long_edge_along_a_parallel_stays_on_it(tmp_path, reach):
    grid = grid_around(9, 60, "EPSG:32632", 10)
    halves = {"north": box(9 - reach, 60, 9 + reach, 61), "south": box(9 - reach, 59, 9 + reach, 60)}
    labels = labels_on(tmp_path, grid, "EPSG:32632", written(tmp_path / "l.gpkg", halves))
    assert (labels == (middles(grid, "EPSG:32632")[1] < 60)).all()


def test_a_vast_polygon_lies_under_a_smaller_one_though_less_of_it_is_near(tmp_path):
    shapes = {"coast": box(8, 59, 10, 61), "ocean": box(-180, -80, 9.001, 60)}
    file = written(tmp_path / "l.gpkg", shapes)
    with pytest.raises(InputError, match="holds only the class 'coast'"):
        labels_on(tmp_path, grid_around(9, 60, "EPSG:32632"), "EPSG:32632", file)


def test_an_outline_of_the_world_is_not_taken_for_a_sliver_on_the_date_line(tmp_path):
    file = written(tmp_path / "l.gpkg", {"isle": box(9, 59, 10, 61), "sea": box(-179.9, -85, 179.9, 85)})
    grid = grid_around(9, 60, "EPSG:32632")
    assert (labels_on(tmp_path, grid, "EPSG:32632", file) == (middles(grid, "EPSG:32632")[0] < 9)).all()


def test_labels_whose_crs_cannot_be_joined_to_the_scenes_do_not_overlap_it(tmp_path):
    file = written(tmp_path / "l.gpkg", {"isle": box(9, 59, 10, 61), "sea": box(8, 59, 9, 61)})
    with pytest.raises(InputError, match="do not overlap it"):
        labels_on(tmp_path, Affine(1, 0, 5, 0, -1, 60), 'LOCAL_CS["site",UNIT["metre",1]]', file)


REEF = {
    "cut in two": box(179.99, -17.01, 180, -16.99) | box(-180, -17.01, -179.985, -16.99),
    "with an edge that jumps": box(179.99, -17.01, -179.985, -16.99),
    "past 180": box(179.99, -17.01, 180.015, -16.99),
}
# The second part is as far from the scene as can be, where its CRS does not reach.
LAGOON = box(-179.983, -17.01, -179.98, -16.99) | box(87, -17.01, 88, -16.99)
SCENES = [(WEST_OF_IT, 180), (EAST_OF_IT, 180), (DEGREES, 180), (DEGREES, -180)]


def expected(grid, crs):
    """The lagoon is 0 and the reef is 1."""
    longitudes, latitudes = middles(grid, crs)
    kinds = np.array([UNLABELLED, 1, UNLABELLED, 0, UNLABELLED])
    return np.where(
        abs(latitudes + 17) < 0.01, kinds[np.digitize(longitudes, [179.99, 180.015, 180.017, 180.02])], UNLABELLED
    )


@pytest.mark.parametrize(("crs", "longitude"), SCENES)
@pytest.mark.parametrize(("reef", "stored_in"), [*((name, DEGREES) for name in REEF), ("cut in two", MERCATOR)])
def test_polygons_label_a_scene_on_both_sides_of_the_date_line(tmp_path, crs, longitude, reef, stored_in):
    grid = grid_around(longitude, -17, crs)
    file = written(tmp_path / "l.gpkg", {"lagoon": LAGOON, "reef": REEF[reef]}, stored_in)
    assert (labels_on(tmp_path, grid, crs, file) == expected(grid, crs)).all()


@pytest.mark.parametrize("longitude", [180, -180])
def test_polygons_in_metres_label_a_scene_in_degrees_across_the_date_line(tmp_path, longitude):
    grid = grid_around(longitude, -17, DEGREES)
    file = written(tmp_path / "l.gpkg", {"lagoon": LAGOON.geoms[0], "reef": REEF["past 180"]}, WEST_OF_IT)
    assert (labels_on(tmp_path, grid, DEGREES, file) == expected(grid, DEGREES)).all()


@pytest.mark.parametrize(("crs", "longitude"), SCENES)
@pytest.mark.parametrize(("west", "columns"), [(-180, 360), (0, 360), (179, 2), (-181, 2)])
def test_a_label_raster_labels_a_scene_on_both_sides_of_the_date_line(tmp_path, crs, longitude, west, columns):
    is_east_of_it = np.tile((west + np.arange(columns)) % 360 >= 180, (1, 4, 1)).astype(np.uint8)
    file = write_raster(tmp_path / "l.tif", is_east_of_it, crs=DEGREES, transform=Affine(1, 0, west, 0, -1, -15))
    grid = grid_around(longitude, -17, crs)
    labels = labels_on(tmp_path, grid, crs, file, legend={"west": 0, "east": 1})
    assert (labels == (middles(grid, crs)[0] > 180)).all()


def plot(crs, longitude, pixel=100):
    return Plot(CRS.from_user_input(crs).to_wkt(), tuple(grid_around(longitude, -17, crs, pixel))[:6], SIDE, SIDE)


@pytest.mark.parametrize(("crs", "longitude"), SCENES)
def test_ground_on_the_date_line_is_known_again_in_any_crs(crs, longitude):
    across = plot(crs, longitude)
    others = [plot(own, at, 10) for own in (WEST_OF_IT, EAST_OF_IT, DEGREES) for at in (179.99, -179.99, 179.9)]
    on_it = [True, True, False] * 3
    assert plots.nearby([across], others) == [np.flatnonzero(on_it).tolist()]
    assert [plots.overlap(other, across) for other in others] == on_it
    whole, *outlines = (Outline.on(one, box(0, 0, SIDE, SIDE)) for one in (across, *others))
    assert on_same_ground(outlines, [whole]).tolist() == on_it
    assert [on_same_ground([whole], [outline])[0] for outline in outlines] == on_it
