"""Polygons, lines and points with their fields, from the files of a GIS, a spreadsheet, Google Earth or a GPS."""
