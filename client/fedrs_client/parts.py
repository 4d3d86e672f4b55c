"""The version of each part that a station holds, so that it downloads only the difference to the next."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedrs_client import transfers
from fedrs_client.link import Check, Link
from fedrs_client.worker import Workshop, initial_network
from fedrs_common import exchange
from fedrs_common.exchange import MODEL
from fedrs_common.models import network
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks, versions
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from fedrs_proto.v1.tensors_pb2 import Chunk

log = logging.getLogger(__name__)


def seeded_model(workshop: Workshop) -> Tensors:
    """A version that costs no download. If the coordinator never had it, the whole model is sent."""
    initial = exchange.model_part(*network.split_state(initial_network(workshop.plan)))
    return workshop.coders.part(MODEL).shrink(initial, np.random.default_rng(0))


class Parts:
    def __init__(self, workshop: Workshop, link: Link, folder: Path) -> None:
        self._workshop = workshop
        self._link = link
        self._folder = folder

    def fetch(self, part: pb.Part, check: Check) -> Tensors:
        codec = self._workshop.coders.part(part.name)
        try:
            wire = self._rebuild(part, self._held(part.name), check)
        except PayloadError as error:
            log.warning("Downloading the whole %s again: %s", part.name, error)
            self._keep_only(part.name, None)
            wire = self._rebuild(part, None, check)
        return codec.expand(wire)

    def _held(self, name: str) -> Tensors | None:
        file = self._folder / f"{name}.held"
        if file.exists():
            return chunks.decode(Spool(file, Chunk).read(), self._workshop.coders.part(name).layout)
        return seeded_model(self._workshop) if name == MODEL else None

    def _rebuild(self, part: pb.Part, held: Tensors | None, check: Check) -> Tensors:
        layout, held_version = self._workshop.coders.part(part.name).layout, versions.name_of(held) if held else ""
        if held and held_version == part.version:
            return held
        spool = Spool(self._folder / f"{part.name}.{held_version}-{part.version.encode().hex()[:64]}", Chunk)
        self._keep_only(part.name, spool.path)

        def rest(start: int) -> Iterator[Chunk]:
            return CoordinatorStub(self._link.channel).FetchPart(
                pb.PartRequest(part=part, start=start, held=held_version)
            )

        transfers.complete(self._link, rest, spool, chunks.size_limit(layout), check)
        is_difference = next(spool.read()).difference
        wire = chunks.decode(spool.read(), versions.difference_layout(layout) if is_difference else layout)
        if held and is_difference:
            wire = versions.advanced(held, wire)
        if versions.name_of(wire) != part.version:
            raise PayloadError("it does not match its version's checksum")
        if is_difference:
            spool.delete()
            spool = Spool(self._folder / f"{part.name}.rebuilt", Chunk)
            spool.extend(chunks.encode(wire, compress=False))
        spool.path.replace(self._folder / f"{part.name}.held")
        return wire

    def _keep_only(self, name: str, download: Path | None) -> None:
        """Drop the downloads of other versions. With no download, drop the held version too."""
        kept = {download, self._folder / f"{name}.held"} if download else set()
        for file in set(self._folder.glob(f"{name}.*")) - kept:
            file.unlink()
