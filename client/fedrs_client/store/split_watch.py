"""Noticing changed images in a run of release 1, where one image more or less moves others across the split."""

import logging
from pathlib import Path

from fedrs_common.protocol.plan import Plan
from fedrs_common.releases import STABLE_SPLIT

log = logging.getLogger(__name__)


def watch(marks: Path, cache: Path, plan: Plan) -> None:
    """Leave an empty file in `marks` for each cache that a run has used, and warn if it has used several."""
    # Release 1 left no marks, so a cache from before the first mark is taken to be of this run.
    earlier = [] if marks.exists() else [folder.name for folder in cache.parent.glob("*/")]
    marks.mkdir(exist_ok=True)
    for name in [*earlier, cache.name]:
        (marks / f"{plan.run_id}.{name}").touch()
    if len(list(marks.glob(f"{plan.run_id}.*"))) > 1:
        warn_of_change(plan)


def warn_of_change(plan: Plan) -> None:
    if plan.began < STABLE_SPLIT and plan.config.held_out_fraction:
        log.warning(
            "THE SCORES OF THIS RUN MAY INCLUDE IMAGES THAT IT HAS TRAINED ON. Its images have changed, and it began "
            "under release 1, where any change draws the test set anew. A new run cures that."
        )
