"""A station's links to the two servers."""
