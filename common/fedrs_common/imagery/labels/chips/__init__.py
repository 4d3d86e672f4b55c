"""Cutting scenes into labelled chips, by masks, a label raster, or polygons and points."""
