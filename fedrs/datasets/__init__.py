"""Fetching, inspecting and partitioning folders of images."""
