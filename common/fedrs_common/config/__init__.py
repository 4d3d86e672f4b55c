"""A federation's settings, and how they are read from presets, files and the command line."""

from fedrs_common.config.layers import PRESETS, assemble, load, parse, preset_layer, read, to_toml
from fedrs_common.config.schema import SAMPLE, Config

__all__ = ["PRESETS", "SAMPLE", "Config", "assemble", "load", "parse", "preset_layer", "read", "to_toml"]
