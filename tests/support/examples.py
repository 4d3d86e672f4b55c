import numpy as np

from fedrs_common.features.examples import Examples
from fedrs_common.features.table import Table


def examples_of(file, rows, labels):
    table, keys = Table(file), [str(number) for number in range(len(rows))]
    table.add(keys, np.asarray(rows))
    return Examples(table.select(keys), np.asarray(labels))
