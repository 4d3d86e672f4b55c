"""A federation's settings, and how they are read from presets, files and the command line."""

from fedrs_common.config.layers import PRESETS, load, parse, preset_layer, read, to_toml
from fedrs_common.config.schema import Config, Disclosure
from fedrs_common.config.sections import SAMPLE

__all__ = ["PRESETS", "SAMPLE", "Config", "Disclosure", "load", "parse", "preset_layer", "read", "to_toml"]
