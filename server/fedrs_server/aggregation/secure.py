"""The coordinator's side of secure aggregation. It relays what stations send, and can open only their sum."""

import hashlib
import itertools
import logging
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedrs_common import tensor_file
from fedrs_common.errors import FedrsError
from fedrs_common.privacy import masks, shamir
from fedrs_common.privacy.graph import Graph, threshold
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import secure_pb2 as pb
from fedrs_proto.v1.coordinator_pb2 import PHASE_SURVEY, PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.plain import Sum, Taken, add, check, collect, wanted, zeros
from fedrs_server.fleet import Absence, Dropped, Fleet
from fedrs_server.store.model_versions import ModelVersions

log = logging.getLogger(__name__)

FORMAT = 2
"""In format 1, the masks of a pair are not bound to its ids."""
_MESSAGE_LIMIT = 128 * 1024


class SecureSummation:
    def __init__(
        self, encodings: Encodings, shelf: ModelVersions, commitment: str, authority_pem: bytes, folder: Path
    ) -> None:
        self._coders = encodings
        self._shelf = shelf
        self._commitment = commitment
        self._authority_pem = authority_pem
        self._folder = folder

    def quorum(self, cohort: int) -> int:
        return max(threshold(cohort), self._coders.config.privacy.min_cohort)

    def sealed_round(self) -> int:
        file = self._folder / f"seal-{PHASE_TRAIN}.safetensors"
        return int(tensor_file.read(file, FORMAT)[1]["round"]) if file.exists() else 0

    def sum(self, fleet: Fleet, task: Task, tasks: Mapping[int, Task], scales: Sequence[float]) -> Sum:
        """Once the survivors are fixed and saved, the sum is finished with them or given up, and never redone."""
        file, versions = self._folder / f"seal-{task.phase}.safetensors", [part.version for part in task.parts]
        if task.phase != PHASE_SURVEY and file.exists():
            masked, header = tensor_file.read(file, FORMAT)
            if header["round"] >= task.round:
                seal = pb.Seal.FromString(bytes.fromhex(header["seal"]))
                exchange = _Exchange(fleet, task, seal.terms, self._coders)
                exchange.absent.update({int(s): Absence(Dropped(why)) for s, why in header["absent"].items()})
                exchange.bound = header.format > 1
                same = (header["round"], header["model"]) == (task.round, versions[:1])
                return exchange.open(seal, masked) if same else exchange.failed(final=True)

        terms = pb.Terms(
            commitment=self._commitment,
            phase=task.phase,
            round=task.round,
            nonce=secrets.token_bytes(16),
            cohort=tasks,
            scales=scales,
        )
        exchange = _Exchange(fleet, task, terms.SerializeToString(), self._coders)
        parts_hash = masks.parts_hash({part.name: self._shelf.as_received(part.name) for part in task.parts})
        gathered = exchange.gather(tasks, self._authority_pem, parts_hash)
        if gathered is None:
            return exchange.failed(final=False)
        seal, masked = gathered
        absent = (
            {} if self._coders.config.private else {station: why.reason for station, why in exchange.absent.items()}
        )
        sealed = {"round": task.round, "model": versions[:1], "seal": seal.SerializeToString().hex(), "absent": absent}
        if (
            not self._coders.config.private
        ):  # A private cohort is never written down, and is drawn afresh after a crash.
            tensor_file.write(file, FORMAT, masked, sealed)
        return exchange.open(seal, masked)


class _Exchange:
    """The five steps of one sum."""

    def __init__(self, fleet: Fleet, task: Task, terms: bytes, encodings: Encodings) -> None:
        self.absent: dict[int, Absence] = {}
        self.bound = True
        self._fleet = fleet
        self._task = task
        self._terms = terms
        self._id = masks.sum_id(terms)
        self._cohort = list(pb.Terms.FromString(terms).cohort)
        self._graph = Graph(self._cohort, self._id)
        self._ring = encodings.ring(pb.Terms.FromString(terms))
        self._wanted = wanted(encodings.config, task)
        self._discreet = encodings.config.private
        self._only_chance = encodings.algorithm.closed_form and task.phase == PHASE_TRAIN

    def failed(self, *, final: bool) -> Sum:
        return Sum(Tensors(), [], self.absent, final)

    def _step(self, base: Task | None = None, **step: Any) -> Task:
        task = Task(phase=self._task.phase, round=self._task.round, secure=pb.SecureStep(sum=self._id, **step))
        if base is not None:
            task.MergeFrom(base)
        task.key = f"{self._task.key}-{self._id[:4].hex()}-{next(iter(step))}"
        return task

    def _ask(
        self,
        tasks: Mapping[int, Task],
        take: Callable[[int, Spool[Chunk]], Taken],
        absent: dict[int, Absence],
        limit: int = _MESSAGE_LIMIT,
        enough: int | None = None,
    ) -> dict[int, Taken]:
        return collect(self._fleet, tasks, limit, take, absent, self._discreet, enough)

    def _near(self, station: int, among: Iterable[int]) -> set[int]:
        return self._graph.neighbourhood(station).intersection(among)

    def gather(
        self, tasks: Mapping[int, Task], authority_pem: bytes, parts_hash: bytes
    ) -> tuple[pb.Seal, Tensors] | None:
        """Collect keys, shares and masked answers. With too few of any, nothing can be opened: return None."""
        graph, keys, masked = self._graph, dict[int, pb.Keys](), zeros(self._ring.layout)

        def advert(station: int, spool: Spool[Chunk]) -> pb.Advert:
            sent = chunks.decode_message(spool.read(), pb.Advert)
            keys[station] = masks.verified(sent, station, authority_pem, self._id + parts_hash)
            return sent

        def sealed(station: int, spool: Spool[Chunk]) -> Mapping[int, bytes]:
            sent = chunks.decode_message(spool.read(), pb.Envelopes).by_station
            if set(sent) != self._near(station, adverts) - {station} or any(len(e) > 256 for e in sent.values()):
                raise ProtocolError("it did not send one envelope to each neighbour")
            return sent

        def fold(station: int, spool: Spool[Chunk]) -> None:
            add(masked, chunks.decode(spool.read(), self._ring.layout))

        if len(tasks) < graph.fewest_survivors:
            return None
        adverts = self._ask(dict.fromkeys(tasks, self._step(self._task, terms=self._terms)), advert, self.absent)
        if not graph.supports(adverts, adverts):
            return None

        near = {s: pb.Adverts(by_station={p: adverts[p] for p in self._near(s, adverts) - {s}}) for s in adverts}
        envelopes = self._ask({s: self._step(adverts=near[s]) for s in adverts}, sealed, self.absent)
        if not graph.supports(envelopes, envelopes):
            return None

        mail = {
            s: pb.Envelopes(by_station={p: envelopes[p][s] for p in self._near(s, envelopes) - {s}}) for s in envelopes
        }
        steps = {s: self._step(tasks[s], envelopes=mail[s]) for s in envelopes}
        enough = self._wanted and max(self._wanted, graph.fewest_survivors, *(keys[s].min_cohort for s in envelopes))
        survivors = self._ask(steps, fold, self.absent, chunks.size_limit(self._ring.layout), enough)
        if not graph.supports(envelopes, survivors) or len(survivors) < max(keys[s].min_cohort for s in survivors):
            return None
        return pb.Seal(terms=self._terms, keys={s: keys[s] for s in envelopes}, survivors=survivors), masked

    def open(self, seal: pb.Seal, masked: Tensors) -> Sum:
        """A survivor that drops out from here on is still in the sum."""
        survivors, missing = list(seal.survivors), dict[int, Absence]()

        def hopeless() -> bool:
            return not self._graph.supports(seal.keys, set(survivors).difference(self._fleet.revoked))

        while (releases := self._releases(seal, missing)) is None:
            refused = any(why.reason == Dropped.REFUSED for why in missing.values())
            if not self._only_chance or refused or hopeless():
                log.warning("Too few stations stayed to unmask %s, so nothing is revealed", self._task.key)
                self.absent.update(missing)
                return self.failed(final=True)
            # These stations can enter no other sum, so this one waits for them.
            self._fleet.live(min(len(survivors), len(survivors) - len(missing) + 1), survivors.__contains__, hopeless)
            missing.clear()
        try:
            masks.apply(masked, self._streams(seal, releases))
            total = check(self._ring.expand(masked))
        except FedrsError as error:
            log.warning("The sum for %s is discarded: %s", self._task.key, error)
            return self.failed(final=True)
        return Sum(total, survivors, self.absent, True, *self._ring.observed(total, len(survivors)))

    def _releases(self, seal: pb.Seal, missing: dict[int, Absence]) -> dict[int, Mapping[int, bytes]] | None:
        step = self._step(survivors=pb.Survivors(stations=seal.survivors))
        signed = self._ask(
            dict.fromkeys(seal.survivors, step),
            lambda _, spool: chunks.decode_message(spool.read(), pb.Confirmation).signature[:64],
            missing,
        )
        if not self._graph.supports(seal.keys, signed):
            return None
        near = {s: pb.Confirmations(by_station={p: signed[p] for p in self._near(s, signed)}) for s in signed}
        releases: dict[int, Mapping[int, bytes]] = self._ask(
            {s: self._step(confirmations=near[s]) for s in signed},
            lambda _, spool: chunks.decode_message(spool.read(), pb.Release).by_station,
            missing,
        )
        return releases if self._graph.supports(seal.keys, releases) else None

    def _streams(self, seal: pb.Seal, releases: Mapping[int, Mapping[int, bytes]]) -> list[tuple[bytes, int]]:
        """The masks that are left in the sum: each survivor's own, and those shared with a station that dropped."""
        streams, survivors = [], set(seal.survivors)
        for owner, keys in seal.keys.items():
            shares = {h: releases[h][owner] for h in sorted(self._near(owner, releases)) if owner in releases[h]}
            if owner in survivors:
                streams.append((self._rebuild(shares, lambda seed: hashlib.sha256(seed).digest(), keys.seed_hash), -1))
            else:
                # Adding the mask that the lost station would have added cancels its neighbour's.
                secret, peers = self._rebuild(shares, masks.public_key, keys.masking), self._near(owner, survivors)
                for peer in peers:
                    public = seal.keys[peer].masking
                    streams.append(masks.pairwise(owner, secret, peer, public, self._id, bound=self.bound))
        return streams

    def _rebuild(self, shares: Mapping[int, bytes], image: Callable[[bytes], bytes], advertised: bytes) -> bytes:
        """With a share to spare, one wrong share does not lose the sum."""
        needed = self._graph.threshold
        for holders in itertools.combinations(list(shares)[: needed + 1], needed):
            secret = shamir.combine({holder: shares[holder] for holder in holders})
            if image(secret) == advertised:
                return secret
        raise ProtocolError("the shares of a station's secret do not rebuild it")
