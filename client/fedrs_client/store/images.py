"""A station's images, from its own folder or its share of the data server's, and the examples that they give."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from pathlib import Path

from fedrs_client.connection import scenes
from fedrs_client.connection.link import Check, Link
from fedrs_client.store.scene_store import SceneStore
from fedrs_client.store.state_folder import StateFolder
from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.features import sources
from fedrs_common.features.cache import Cache
from fedrs_common.features.examples import Examples, StationExamples
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.features.sources import Source
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import footprint
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.imagery.trained import Report, Trained, silently
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import data_pb2 as pb

log = logging.getLogger(__name__)

FORMAT = 2


@dataclass(frozen=True)
class _Receipt:
    run_id: str
    fingerprint: str
    scenes: int
    """How many of the share's images have arrived."""
    images: int
    coarse_labels: Sequence[str] = ()


def examples(
    state: StateFolder,
    plan: Plan,
    source: Source,
    featurizer: Featurizer,
    progress: Callable[[int], None],
    admit: Callable[[Examples, Examples], None] | None = None,
) -> StationExamples:
    """Bring the station's cache up to date. If that raises, the examples that it gave before can still be read.

    `admit` is shown the training and the held-out examples before anything is deleted, and may raise.
    """
    cache, classes = Cache(state.examples, featurizer), plan.config.classes
    training, scoring = cache.take_in(source, progress)
    if not training:
        raise InputError(
            f"Station {state.station} has no readable training image, and {scoring} held out. "
            "Mend each image that the log names, add images, or lower data.test_fraction."
        )
    if admit:
        admit(*cache.examples(source))
    cache.keep_only(source)
    train, held_out = cache.examples(source)
    if source.folder is not None:
        counts = (plan.blueprint.task.class_counts(side.labels) for side in (train, held_out))
        trained, scored = (list(compress(classes, own)) for own in counts)
        partition.warn_of_thin_split(source.folder, trained, scored, plan.config)
    return StationExamples(train, held_out, train.digest(classes), source.footprint, source.coarse_labels)


def own_folder(
    folder: Path, config: Config, own: Sensor | None, trained: Trained | None = None, report: Report = silently
) -> Source:
    """Split the station's own images. `trained` is what it has trained on so far, and is added to."""
    trained = trained or Trained()
    if own and (said := {key: value for key, value in vars(own).items() if value is not None}):
        log.info("Reading its own images with %s", ", ".join(f"{key} {list(value)}" for key, value in said.items()))
    items = catalogue.matched(catalogue.images(folder, config, trained.draws), config, folder)
    if config.noised and config.data.period_days and not all(item.chip for item in items):
        raise InputError(
            f"Under noise, the images of {folder} cannot be read as series: with each new date, the earlier ones would "
            "spend their privacy budget again. Give polygons or points over them with --labels, or ask the "
            "coordinator for a run without data.period_days."
        )
    coarse_labels = catalogue.coarse_labels(items, config, folder)
    share = partition.separated(items, config, trained, report).in_reading_order()
    source, owners = sources.already_split(share, config, own), sources.owners_in(share, config.image_size, trained)
    return replace(source, folder=folder, footprint=footprint(items), owners=owners, coarse_labels=coarse_labels)


def dealt(plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]) -> Source:
    """Download what the station lacks of its share. A restart works even if the data server is away."""
    scene_codec, file = SceneCodec.of(plan.config), folder / "share.json"
    receipt, store = _receipt(file), None
    if receipt is not None and receipt.run_id == plan.run_id:
        store = SceneStore(folder, receipt.fingerprint)
        if len(store) < receipt.scenes:
            log.warning("The scenes in %s are damaged, so %d are downloaded again", folder, receipt.scenes - len(store))
            store = None
        elif (share := link.retry(lambda: scenes.glance(link), check)) and (
            share.fingerprint != receipt.fingerprint or len(store) < share.scenes
        ):
            store = None
    if receipt is None or store is None:
        share, store = link.retry(lambda: _download(plan, link, folder, check, report), check)
        receipt = _Receipt(plan.run_id, share.fingerprint, len(store), share.scenes, list(share.coarse_labels))
        storage.write_json(file, FORMAT, asdict(receipt))
    images = max(receipt.images, max(store.indices, default=-1) + 1)
    if len(store) < images:
        log.warning(
            "The data server could not read %d images. Its log names them. They are asked for again at each start.",
            images - len(store),
        )
    source = sources.received(receipt.fingerprint, images, lambda places: map(scene_codec.unpack, store.read(places)))
    listed = plan.config.data.coarse_labels
    return replace(source, coarse_labels={name: listed[name] for name in receipt.coarse_labels})


def _download(
    plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]
) -> tuple[pb.Share, SceneStore]:
    share = scenes.describe(plan, link)
    store = SceneStore(folder, share.fingerprint)
    store.delete_others()
    scenes.download(plan, link, share, store, folder, check, report)
    store.sync()
    return share, store


def _receipt(file: Path) -> _Receipt | None:
    if not file.exists():
        return None
    try:
        receipt = storage.read_json(file, FORMAT).parsed(_Receipt)
    except InputError:
        receipt = None
    if receipt is None or not receipt.fingerprint.isalnum():
        log.warning("%s is damaged, so the data server is asked for the share again", file)
        return None
    return receipt
