"""A station's state folder, as releases 1 and 2 left it."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from fedrs_client.store.scene_store import SceneStore
from fedrs_client.store.state_folder import StateFolder
from fedrs_common import storage
from fedrs_common.errors import DamagedFileError
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.data_pb2 import Scene


def upgrade(state: StateFolder, scene_codec: SceneCodec) -> None:
    """Give the scenes of release 1 their checksums. If the data server is gone, they are the station's only images."""
    shutil.rmtree(state.path / "caches-used", ignore_errors=True)
    for old in state.share.glob("*.scenes"):
        store = SceneStore(state.share, old.stem)
        store.extend(_usable(old, scene_codec))
        store.sync()
        old.unlink()
    _count_images(state.share / "share.json")


def _usable(old: Path, scene_codec: SceneCodec) -> Iterator[Scene]:
    """With no checksum to go by, a scene is taken if it unpacks."""
    for record in Spool(old, Scene).serialised():
        with suppress(DecodeError, PayloadError):
            scene = Scene.FromString(record)
            scene_codec.unpack(scene)
            yield scene


def _count_images(file: Path) -> None:
    """A receipt of format 1 says how many scenes arrived, and not how many the share has."""
    with suppress(FileNotFoundError, DamagedFileError):
        receipt = storage.read_json(file, 2)
        if receipt.format == 1 and str(receipt["fingerprint"]).isalnum():
            indices = SceneStore(file.parent, receipt["fingerprint"]).indices
            storage.write_json(file, 2, {**receipt, "images": max(indices, default=-1) + 1})
