"""From a station's images to the examples that it trains and scores on."""

from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.protocol.plan import Plan
from fedrs_common.training import incremental
from fedrs_common.training.examples import Encode, Holdings

if TYPE_CHECKING:
    from fedrs_client.store.images import Source


def obtain(
    station: int,
    cache: Path,
    plan: Plan,
    source: "Source",
    encode: Encode | None,
    progress: Callable[[int], None],
) -> Holdings:
    """Decode the images and run the frozen backbone over them, except those for which that has been done."""
    images = incremental.Images(source.images, source.views, source.files)
    holdings = incremental.obtain(cache, plan, images, encode, progress)
    if not len(holdings.train):
        raise InputError(
            f"Station {station} has no readable training image, and {len(holdings.held_out)} held out. "
            "Mend each image that the log names, add images, or lower data.test_fraction."
        )
    if source.folder is not None:
        counts = (plan.blueprint.task.class_counts(side.labels) for side in (holdings.train, holdings.held_out))
        trained, scored = (list(compress(plan.config.classes, own)) for own in counts)
        partition.warn_of_thin_split(source.folder, trained, scored, plan.config)
    return holdings
