"""Where a station's images come from: its own folder, or its share of the data server's."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from fedrs_client.connection import scenes as data_server
from fedrs_client.connection.link import Check, Link
from fedrs_client.store.scene_store import SceneStore
from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import holdout, partition, shares
from fedrs_common.imagery.labels import catalogue, folders, label_table
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.labels.items import Item, footprint
from fedrs_common.imagery.labels.table_paths import has_image_suffix
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec, View
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.imagery.shares import ImageFile
from fedrs_common.protocol.plan import Plan
from fedrs_common.training.examples import Views
from fedrs_proto.v1 import data_pb2 as pb

log = logging.getLogger(__name__)

FORMAT = 2


@dataclass(frozen=True)
class Source:
    fingerprint: str
    images: int
    """Those that cannot be read included."""
    views: Views
    folder: Path | None = None
    """The station's own, whose split nobody else has seen."""
    files: Sequence[ImageFile] = ()
    """Those of that folder, by place."""
    footprint: Footprint | None = None


@dataclass(frozen=True)
class _Receipt:
    run_id: str
    fingerprint: str
    scenes: int
    """How many arrived."""
    images: int = 0
    """How many the share has. Format 1 does not say."""


def local(share: Share, config: Config, folder: Path | None = None, own: Sensor | None = None) -> Source:
    scene_codec = SceneCodec.of(config, own)
    return Source(
        shares.fingerprint(share, config, own),
        len(share),
        lambda places: scene_codec.views(share, config.classes, places),
        folder,
        shares.files(share, config, own) if folder else (),
    )


def own_folder(folder: Path, config: Config, own: Sensor | None) -> Source:
    if own and (said := {key: value for key, value in vars(own).items() if value is not None}):
        log.info("Reading its own images with %s", ", ".join(f"{key} {list(value)}" for key, value in said.items()))
    items = catalogue.matched(catalogue.images(folder, config), config, folder)
    share, undecided = partition.split_unread(items, config)
    share = share.in_reading_order()
    # A folder has a ready-made split for all of its images, or for none.
    source = _split_as_read(undecided, config, folder, own) if undecided else local(share, config, folder, own)
    return replace(source, footprint=footprint(items))


def own_folder_state(folder: Path, labels: Path | None = None) -> str:
    """Changes when an image, a mask or a file of labels is added, removed, renamed, relabelled or written to.

    It opens no image and logs nothing, so it can be polled. A folder that cannot be listed has a state too.
    """
    try:
        of_labels = vector_files.version(labels) if labels else ()
        if folder.is_dir() or folders.is_image(folder):
            files = folders.files_under(folder) if folder.is_dir() else [folder]
            return storage.fingerprint([scenes.version((path,)) for path in files if folders.is_image(path)], of_labels)
        rows = [row for row in label_table.read(folder).entries if row.file]
        return storage.fingerprint(sorted(str((_versions(folder.parent, row), row.labels, row.side)) for row in rows))
    except (InputError, OSError) as error:
        return storage.fingerprint(str(error))


def _versions(folder: Path, row: label_table.Entry) -> tuple[str | int, ...]:
    """Of a row's image, and of its mask if it names one."""
    masks = (folder / label.replace("\\", "/") for label in row.labels if has_image_suffix(label))
    return scenes.version((folder / (row.file or ""), *masks))


def _split_as_read(items: Sequence[Item], config: Config, folder: Path, own: Sensor | None) -> Source:
    """The fingerprint leaves the sides out, so that a station finds its cache without decoding an image."""
    scene_codec = SceneCodec.of(config, own)

    def views(places: Sequence[int]) -> Iterator[View]:
        for place in places:
            item = items[place]  # Never a chip, which has its side from the ground that it covers.
            try:
                raster = item.raster()
                pixels = scene_codec.reader.square(raster, item.files[0])
            except UnreadableImageError as error:
                log.warning("Skipping an image: %s", error)
            else:
                held_out = holdout.is_raster_held_out(raster, config.seed, config.held_out_fraction)
                yield scene_codec.as_if_sent(View(pixels, None, item.label(config.classes), held_out, place))

    fingerprint = storage.fingerprint("by values", shares.fingerprint(Share(list(items)), config, own))
    return Source(fingerprint, len(items), views, folder, shares.files_split_by_values(items, config, own))


def dealt(plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]) -> Source:
    """Download what the station lacks of its share. A restart works even if the data server is away."""
    scene_codec, file = SceneCodec.of(plan.config), folder / "share.json"
    receipt, store = _receipt(file), None
    if receipt is not None and receipt.run_id == plan.run_id:
        store = SceneStore(folder, receipt.fingerprint, scene_codec)
        if len(store) < receipt.scenes:
            log.warning("The scenes in %s are damaged, so %d are downloaded again", folder, receipt.scenes - len(store))
            store = None
        elif (share := link.persist(lambda: data_server.glance(link), check)) and (
            share.fingerprint != receipt.fingerprint or len(store) < share.scenes
        ):
            store = None
    if receipt is None or store is None:
        share, store = link.persist(lambda: _download(plan, link, folder, check, report), check)
        receipt = _Receipt(plan.run_id, share.fingerprint, len(store), share.scenes)
        storage.write_json(file, FORMAT, asdict(receipt))
    images = max(receipt.images, max(store.indices, default=-1) + 1)
    if len(store) < images:
        log.warning(
            "The data server could not read %d images. Its log names them. They are asked for again at each start.",
            images - len(store),
        )
    return Source(receipt.fingerprint, images, lambda places: map(scene_codec.unpack, store.read(places)))


def _download(
    plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]
) -> tuple[pb.Share, SceneStore]:
    share = data_server.describe(plan, link)
    store = SceneStore(folder, share.fingerprint, SceneCodec.of(plan.config))
    store.delete_others()
    data_server.download(plan, link, share, store, folder, check, report)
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
