"""A head from sums that have noise on them.

On a station, `sums` bounds what each sample adds and has the noise put on. `statistics` turns such a batch into a form
that adds up, and the other modules work on that form.
"""

from fedrs_common.solve.noisy.head import solve
from fedrs_common.solve.noisy.statistics import NoisyStatistics

__all__ = ["NoisyStatistics", "solve"]
