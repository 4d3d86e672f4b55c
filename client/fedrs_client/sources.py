"""Where a station's images come from: its own folder, or its share of the data server's."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from fedrs_client import transfers
from fedrs_client.link import Check, Link
from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import catalogue, partition, shares
from fedrs_common.imagery.catalogue import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import Masking, View
from fedrs_common.plan import Plan
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1.data_pb2_grpc import DataServerStub

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class Source:
    fingerprint: str
    images: int
    views: Callable[[], Iterable[View]]


def local(share: Share, config: Config) -> Source:
    return Source(
        shares.fingerprint(share, config),
        len(share.train) + len(share.held_out),
        lambda: Masking.of(config).views(share, config.classes),
    )


def own_folder(folder: Path, items: list[Item], config: Config) -> Source:
    catalogue.require_known(items, config.classes, folder)
    return local(partition.split(items, config.seed, config.held_out_fraction, config.data.limit_per_class), config)


def dealt(plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]) -> Source:
    """Download the share, unless this run already has. A restart then needs no data server."""
    receipt = folder / "share.json"
    held = storage.read_json(receipt, FORMAT) if receipt.exists() else {}
    if held.get("run_id") != plan.run_id or len(_spool(folder, held["fingerprint"])) != held["scenes"]:
        fingerprint = link.persist(lambda: _download(plan, link, folder, check, report), check)
        held = {"run_id": plan.run_id, "fingerprint": fingerprint, "scenes": len(_spool(folder, fingerprint))}
        storage.write_json(receipt, FORMAT, held)
    spool = _spool(folder, held["fingerprint"])
    return Source(held["fingerprint"], len(spool), lambda: map(Masking.of(plan.config).unpack, spool.read()))


def _spool(folder: Path, fingerprint: str) -> Spool[pb.Scene]:
    return Spool(folder / f"{fingerprint}.scenes", pb.Scene)


def _download(plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]) -> str:
    stub = DataServerStub(link.channel)
    share = stub.DescribeShare(pb.ShareRequest(), timeout=transfers.CALL_TIMEOUT_S)
    theirs, ours = json.loads(share.settings), shares.deal_settings(plan.config)
    if differing := [
        f"{key} is {theirs.get(key)!r}, not {ours[key]!r}" for key in ours if theirs.get(key) != ours[key]
    ]:
        raise InputError(
            f"The data server's settings differ from the coordinator's: {'; '.join(differing)}. "
            "Start both from the same config."
        )
    if not share.fingerprint.isalnum():
        raise InputError("The data server names its share with something other than letters and digits.")
    spool = _spool(folder, share.fingerprint)
    for outdated in set(folder.glob("*.scenes")) - {spool.path}:
        outdated.unlink()

    def each() -> None:
        check()
        report(f"receiving scenes: {len(spool) / share.scenes:.0%}")

    last = spool.last()
    request = pb.ScenesRequest(fingerprint=share.fingerprint, start=0 if last is None else last.index + 1)
    if request.start < share.scenes:
        transfers.receive(stub.StreamScenes(request), spool, each)
    if len(spool) < share.scenes:
        log.warning("The data server could not read %d images. Its log names them.", share.scenes - len(spool))
    return share.fingerprint
