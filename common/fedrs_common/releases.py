"""The releases of fedrs, as parties name them to each other and as a run folder remembers its own."""

RELEASE = 2

BOUND_MASKS = 2
"""From this release on, a pair's mask is bound to the ids of both. Stations without that cannot share a sum."""

STABLE_SPLIT = 2
"""In a run that began under this release or later, an image's own pixels decide whether it is held out."""

CLIPPED_GRADIENTS = 2
"""In a run that began under this release or later, an algorithm's own limit on gradients applies."""

FROZEN_APART = 2
"""In a run that began under this release or later, a backbone's frozen parameters do not travel in rounds."""

STATE_REPAIR = 2
"""From this release on, a coordinator mends an algorithm's state when a station has lost its own."""

PRIVACY_STAGE = 2
"""From this release on, algorithms other than feddp can be under differential privacy."""

EDITIONS = 2
"""From this release on, a coordinator gives the stations the model, and they keep it."""

PIECES = 2
"""From this release on, both servers move a transfer in pieces, from any byte."""

MEANT_VALUES = 2
"""In a run that began under this release or later, a file's tags and alpha band are read for what they mean."""

LOW_PRECISION = 2
"""In a run that began under this release or later, a frozen backbone may multiply in less than float32."""

MIXED_ON_CPUS = 2
"""In a run that began under this release or later, training.mixed_precision also applies to a CPU with bfloat16."""

SKIPPED_PADDING = 2
"""In a run that began under this release or later, a convolution that gives one pixel sums in another order."""

NATURAL_CLASSES = 2
"""In a run that began under this release or later, the class 2 comes before the class 10."""

WEBP = 2
"""From this release on, stations read scenes in WebP."""

SAMPLED_SCORES = 2
"""In a run that began under this release or later, a sample of the stations scores the rounds in between."""

CALIBRATED = 2
"""In a run that began under this release or later, the scores of a solved head also give it a temperature."""

PERSONAL_MODELS = 2
"""From this release on, stations can keep a part of the model to themselves."""

OWN_CODE = 2
"""From this release on, an algorithm or a model can be named as module:Name."""

USED_BOUND = 2
"""A run that begins under this release or later is refused a training.max_update_norm that would do nothing."""
