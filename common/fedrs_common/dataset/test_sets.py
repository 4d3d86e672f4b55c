"""The coordinator's own images, at `data.test_path`."""

from pathlib import Path

from fedrs_common.config import Config
from fedrs_common.dataset import layout
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item


def located(config: Config) -> list[tuple[str | None, Path]]:
    """The sets at `data.test_path`: those of a FedRS dataset by name, or else the one that it is."""
    path = Path(config.data.test_path or "")
    return [*layout.test_sets(path).items()] if layout.is_dataset(path) else [(None, path)]


def images(config: Config, path: Path) -> list[Item]:
    """List one test set. Of a ready-made split, only the test side is taken."""
    found = catalogue.images(path, config, all_test=True)
    items = catalogue.matched(found, config, path, others_allowed=config.data.path is not None)
    side = catalogue.held_out_side(items)
    return [item for item in items if item.side == side]
