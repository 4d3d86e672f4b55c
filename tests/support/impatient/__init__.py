"""The real programs, with pings that are given up in 3 s and not 150, and calls that are shorter to match."""
