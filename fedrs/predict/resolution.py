"""Showing a model as much ground as it was trained on, and saying so when that cannot be done."""

import logging
from collections.abc import Sequence

from fedrs.predict.classifier import Classifier
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.opening import OpenScene
from fedrs_common.imagery.rasters.scenes import Files

log = logging.getLogger(__name__)

LARGEST_WINDOW = 4096
_SMALLEST_WINDOW = 8
_COARSER = 2


def window(model: Classifier, scene: OpenScene, chosen: int | None) -> int:
    """The side of a map's windows, in the scene's pixels."""
    trained, pixel_m = model.footprint, scene.pixel_m
    if trained is None or pixel_m is None:
        side = chosen or (round(trained.scene_m / trained.pixel_m) if trained else model.image_size)
        if chosen is None:
            log.warning(
                "The ground resolution of %s is not known, so each window has %d pixels a side. If the training "
                "scenes covered other ground than that, give --window",
                scene.path if trained else "the model",
                side,
            )
        return side
    side = chosen or min(max(round(trained.scene_m / pixel_m), _SMALLEST_WINDOW), LARGEST_WINDOW)
    covered_m = min(side, max(scene.width, scene.height)) * pixel_m
    if pixel_m > _COARSER * trained.pixel_m or not trained.is_like(covered_m):
        log.warning(
            "The model was trained on scenes of %.4g m with pixels of %.3g m, and is shown %.4g m of %s with pixels "
            "of %.3g m. Its classes may mean little there. Use imagery and a --window that are like the model's",
            trained.scene_m,
            trained.pixel_m,
            covered_m,
            scene.path,
            pixel_m,
        )
    return side


def warn_of_other_ground(model: Classifier, images: Sequence[Files]) -> None:
    if model.footprint and (own := scenes.footprint(images)) and not model.footprint.is_like(own.scene_m):
        log.warning(
            "The model was trained on scenes of %.4g m a side, and these have %.4g m. Cut them to its size",
            model.footprint.scene_m,
            own.scene_m,
        )
