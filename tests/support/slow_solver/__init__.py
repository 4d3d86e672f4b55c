"""A coordinator whose solving lasts until a station has been withdrawn."""
