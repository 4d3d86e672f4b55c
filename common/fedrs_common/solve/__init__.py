"""A linear head, solved from sums over the stations' samples. It is arrays in and arrays out, in NumPy alone."""

from fedrs_common.solve.head import Head, solve
from fedrs_common.solve.statistics import Statistics

__all__ = ["Head", "Statistics", "solve"]
