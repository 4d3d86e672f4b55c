"""The files from which a GIS takes a map's class names: GDAL's attribute table, and a style for QGIS.

QGIS needs the style, because by itself it draws any file of two bands as red and green.
"""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fedrs.predict.mapping.contents import Contents, names_by_value
from fedrs_common import outputs, storage
from fedrs_common.process.logs import printable
from fedrs_common.tensors import Array

# GDAL's codes for the type and the use of each column.
_COLUMNS = {"Value": (0, 5), "Count": (1, 1), "Class": (2, 2), "Red": (0, 6), "Green": (0, 7), "Blue": (0, 8)}
_LARGEST_ATTRIBUTES = 2**25


def write_attributes(path: Path, bands: Contents, pixels: Array) -> None:
    """GDAL may have begun the file, for a CRS that a GeoTIFF cannot hold."""
    if not (bands.is_paletted or path.exists()):
        return
    dataset = ElementTree.parse(path).getroot() if path.exists() else Element("PAMDataset")
    if bands.is_paletted:
        dataset.append(_band(bands, pixels))
    _save(dataset, path)


def digest_of_attributes(path: Path) -> str:
    """Leave out the layout and the statistics, as GDAL writes the file anew with those when a map is looked at."""
    try:
        root = ElementTree.parse(path).getroot() if path.stat().st_size < _LARGEST_ATTRIBUTES else None
    except ElementTree.ParseError:
        root = None
    if root is None or root.tag != "PAMDataset":
        return outputs.of_bytes(path)
    parts = [part for outer in root for part in (outer if outer.tag == "PAMRasterBand" else [outer])]
    entries = [
        (entry.tag, entry.get("key", ""), (entry.text or "").strip())
        for part in sorted(parts, key=lambda part: part.tag)
        for entry in part.iter()
        if part.tag not in ("Histograms", "Description") and not entry.get("key", "").startswith("STATISTICS_")
    ]
    said = [entry for entry in entries if entry[2] or entry[0] != "Metadata"]
    return storage.fingerprint(said) if said else ""


def _band(bands: Contents, pixels: Array) -> Element:
    band = Element("PAMRasterBand", band="1")
    categories = SubElement(band, "CategoryNames")
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, (name, (kind, usage)) in enumerate(_COLUMNS.items()):
        column = SubElement(table, "FieldDefn", index=str(index))
        for tag, text in (("Name", name), ("Type", kind), ("Usage", usage)):
            SubElement(column, tag).text = str(text)
    for named in names_by_value(bands.names, bands.values):
        SubElement(categories, "Category").text = printable(named or "")
    for place, (value, name, colour) in enumerate(zip(bands.values, bands.names, bands.colours, strict=True)):
        row = SubElement(table, "Row", index=str(place))
        for cell in (value, pixels[place], printable(name), *colour):
            SubElement(row, "F").text = str(cell)
    return band


def write_style(path: Path, bands: Contents) -> None:
    if not bands.is_paletted:
        return
    style = Element("qgis", version="3.0", styleCategories="Symbology")
    renderer = SubElement(SubElement(style, "pipe"), "rasterrenderer", type="paletted", band="1", opacity="1")
    renderer.set("alphaBand", "-1")
    palette = SubElement(renderer, "colorPalette")
    for value, name, colour in zip(bands.values, map(printable, bands.names), bands.colours, strict=True):
        SubElement(palette, "paletteEntry", value=str(value), label=name, color=f"#{bytes(colour).hex()}", alpha="255")
    _save(style, path)


def _save(root: Element, path: Path) -> None:
    ElementTree.indent(root)
    path.write_text(ElementTree.tostring(root, "unicode") + "\n", encoding="utf-8")
