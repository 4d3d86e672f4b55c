"""Points and polygons in tables, in KML and in GPX."""

import zipfile

import numpy as np
import pytest
import shapely
from rasterio import warp
from shapely import Point

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips import vector_files
from tests.support.labels import UTM, all_labels, write_scene, write_vectors

PIXELS = {"rice": (12, 70), "reed": (55, 31)}
METRES = {name: (500_005 + 10 * column, 4_999_995 - 10 * row) for name, (row, column) in PIXELS.items()}
DEGREES = {name: np.ravel(warp.transform(UTM, "EPSG:4326", [x], [y])).tolist() for name, (x, y) in METRES.items()}


def rows(form, places=DEGREES):
    return "".join(form.format(name=name, x=x, y=y) for name, (x, y) in places.items())


POINT = "<Point><coordinates>{x},{y},240</coordinates></Point>"
NAMED = rows("<Placemark><name>{name}</name>" + POINT + "</Placemark>")
IN_FOLDERS = rows("<Folder><name>{name}</name><Placemark><name>Untitled</name>" + POINT + "</Placemark></Folder>")
WITH_DATA = rows(
    "<Folder><name>day</name><Placemark><name>{x}</name><ExtendedData><Data name='crop'><value>{name}</value></Data>"
    "</ExtendedData>" + POINT + "</Placemark></Folder>"
)


def kml(body):
    return f"<kml xmlns='http://www.opengis.net/kml/2.2'><Document>{body}</Document></kml>"


def require_both_points(tmp_path, file, **keys):
    classes, labels = all_labels(write_scene(tmp_path / "scene.tif"), labels=file, **keys)
    assert {classes[labels[tuple(at)]]: tuple(at) for at in np.argwhere(labels < len(classes)).tolist()} == PIXELS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "plot,longitude,latitude,label\n" + rows("7,{x},{y},{name}\n")),
        ("a.CSV", "\ufeffSurvey of May\n\nLat (°N);Long (°E);Crop type\n" + rows("{y};{x};{name}\n").replace(".", ",")),
        ("a.tsv", "decimalLatitude\tdecimalLongitude\tspecies\n" + rows("{y}\t{x}\t{name}\n")),
        ("a.csv", "x,y,_gps_latitude,_gps_longitude,class\n" + rows("1,2,{y},{x},{name}\n")),
        ("a.csv", rows("POINT_X,POINT_Y,class\n{x},{y},{name}\n,,\n")),
        ("a.csv", "WKT,class\n" + rows("POINT Z ({x} {y} 3),{name}\n")),
        ("a.csv", "class,.geo\n" + rows('{name},"{{""type"":""Point"",""coordinates"":[{x},{y}]}}"\n')),
        ("a.kml", kml(NAMED)),
        ("a.kml", f"<kml><Document>{NAMED}</Document></kml>"),
        ("a.kml", kml(WITH_DATA)),
        (
            "a.gpx",
            "<gpx version='1.1'>" + rows("<wpt lat='{y}' lon='{x}'><ele>3</ele><name>{name}</name></wpt>") + "</gpx>",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_points_label_their_pixels_however_they_were_saved(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    require_both_points(tmp_path, tmp_path / name)


def test_a_flatgeobuf_is_read(tmp_path):
    points = [(name, Point(column + 0.5, row + 0.5)) for name, (row, column) in PIXELS.items()]
    require_both_points(tmp_path, write_vectors(tmp_path / "a.fgb", points))


def test_the_folders_of_a_kmz_can_be_its_classes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", kml(IN_FOLDERS))
    with pytest.raises(InputError, match=r"data\.label_field .* one of: folder, Name"):
        vector_files.read(tmp_path / "a.kmz", Data())
    require_both_points(tmp_path, tmp_path / "a.kmz", label_field="folder")


def test_a_table_in_metres_needs_its_crs_beside_it(tmp_path):
    (table := tmp_path / "plots.csv").write_text("Easting,Northing,class\n" + rows("{x},{y},{name}\n", METRES))
    with pytest.raises(InputError, match=r"line 2: 500705, 4999875 under Easting and Northing .* in plots\.prj"):
        vector_files.read(table, Data())
    table.with_suffix(".prj").write_text(f"{UTM}\n")
    require_both_points(tmp_path, table)
    table.write_text("lon,lat,class\n" + rows("{x},{y},{name}\n"))
    require_both_points(tmp_path, table)


@pytest.mark.parametrize(
    ("cell", "degrees"),
    [("12°30'36\"S", -12.51), ("S 12 30.6", -12.51), ("12,51° n", 12.51), ("\u221212.51", -12.51), ("-0°30'", -0.5)],
)
def test_degrees_may_have_minutes_and_a_hemisphere(tmp_path, cell, degrees):
    (tmp_path / "a.csv").write_text(f"lon;lat;class\n3;{cell};rice\n")
    assert shapely.get_y(vector_files.read(tmp_path / "a.csv", Data()).shapes) == pytest.approx([degrees])


def test_rows_with_no_place_are_left_out_and_counted(tmp_path):
    (tmp_path / "a.csv").write_text("lon,lat,class\n9,45,rice\n,45,rice\nNA,NA,reed\n")
    (finding,) = vector_files.read(tmp_path / "a.csv", Data()).findings
    assert "2 features are left out for having no geometry, such as line 3" in finding


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("a.csv", "plot,class\n1,rice\n", "no coordinates under its headings plot, class"),
        ("a.csv", "lon,lat,class\n", "no feature with a geometry"),
        ("a.csv", "lon,lat,class\n9,45,rice\n9,north,rice\n", "line 3: 'north' is no coordinate"),
        ("a.csv", "lon,lat,class\n9,1,45,2,rice\n", "line 2: the row has more cells"),
        ("a.csv", "lon,lat,class\n35.2,139.1,rice\n", "not swapped"),
        ("a.csv", "wkt,class\nhere,rice\n", "line 2: 'here' is no shape"),
        ("a.kml", "<OGRVRTDataSource/>", "not what its name says"),
        ("a.kmz", "rice", "not what its name says"),
        ("a.kml", kml(""), "a.kml"),
    ],
)
def test_what_is_wrong_with_a_file_of_points_is_named(tmp_path, name, text, phrase):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=phrase):
        vector_files.read(tmp_path / name, Data())
