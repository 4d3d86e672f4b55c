"""`fedrs bench`: a grid of settings and seeds, from a TOML file to tables and curves."""
