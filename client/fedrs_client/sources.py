"""Where a station's images come from: its own folder, or its share of the data server's."""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from fedrs_client import transfers
from fedrs_client.link import Check, Link
from fedrs_common import storage
from fedrs_common.config import Config, parse
from fedrs_common.errors import InputError
from fedrs_common.imagery import catalogue, partition, shares
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import Masking, View
from fedrs_common.plan import Plan
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1.data_pb2_grpc import DataServerStub

log = logging.getLogger(__name__)

FORMAT = 1
_GLANCE_S = 10.0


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


def own_folder(folder: Path, config: Config, own_aliases: Any) -> Source:
    """`own_aliases` is data.aliases from the station's own config file, and adds to the federation's."""
    if own_aliases:
        settings = config.model_dump(exclude_none=True)
        settings["data"]["aliases"] = (
            config.data.aliases | own_aliases if isinstance(own_aliases, dict) else own_aliases
        )
        config = parse(settings)
    items = catalogue.matched(catalogue.scan(folder, config.data.class_keys), config, folder)
    return local(partition.split(items, config.seed, config.held_out_fraction, config.data.limit_per_class), config)


def dealt(plan: Plan, link: Link, folder: Path, check: Check, report: Callable[[str], None]) -> Source:
    """Download the share, unless the station has it. A restart then works even if the data server is away."""
    receipt = folder / "share.json"
    held = storage.read_json(receipt, FORMAT) if receipt.exists() else {}
    whole = held.get("run_id") == plan.run_id and len(_spool(folder, held["fingerprint"])) == held["scenes"]
    if whole:
        with suppress(grpc.RpcError):
            share = DataServerStub(link.channel).DescribeShare(
                pb.ShareRequest(), wait_for_ready=True, timeout=_GLANCE_S
            )
            whole = share.fingerprint == held["fingerprint"]
    if not whole:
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
