"""Simulated stations: the real stations' work, done in turn in this process."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event

import torch

from fedrs.host import cores
from fedrs.simulation.receipts import Receipt
from fedrs_client.store import images
from fedrs_client.store.model_cache import seeded_model
from fedrs_client.store.state_folder import StateFolder
from fedrs_client.work.worker import DeclinedError, Worker, WorkerSetup
from fedrs_common import seeds, storage
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Policy, Role
from fedrs_common.errors import FedrsError
from fedrs_common.imagery import patches
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec, View
from fedrs_common.protocol.layouts import MODEL
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks, versions
from fedrs_common.wire.ledger import Direction, Entry, Kind
from fedrs_common.wire.spool import SecretSpool, Spool
from fedrs_proto.v1.coordinator_pb2 import Task, Witness
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Answers, Dropped, Profile, anyone, never
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.setup import Setup
from fedrs_server.store.run_folder import RunFolder

_HELD_FORMAT = 1


def prepare_workers(
    stage: Setup,
    folder: RunFolder,
    shares: Sequence[Share],
    authority: Authority,
    device: torch.device,
    report: Callable[[str], None],
) -> list[Worker]:
    """Give each station its examples, several at once. They share one network, so a station costs no model."""
    plan, encode, masking = stage.plan, stage.encoder(), SceneCodec.of(stage.config)
    workshop, accounts, abandoned = WorkerSetup.of(plan, device, stage.frozen), folder.accounts(), Event()
    booked_by_release_1 = {entry.station for entry in accounts.own.entries() if entry.kind == Kind.PATCHES}
    traffic: list[Entry] = []

    def received(station: int, receipt: Receipt | None, places: Sequence[int]) -> Iterator[View]:
        sent = raw = 0
        for scene in masking.scenes(shares[station], plan.config.classes, places):
            if abandoned.is_set():
                raise FedrsError("abandoned")
            sent, raw = sent + scene.ByteSize(), raw + patches.raw_size(scene)
            yield masking.unpack(scene)
        if receipt is not None and len(places) == len(shares[station]):
            receipt.record(sent, raw)

    def prepare(station: int) -> Worker:
        source, state = images.local(shares[station], plan.config), StateFolder(folder.station_state(station), station)
        with state.claimed():
            receipt = Receipt(state.path / "received.json", plan.run_id, source.fingerprint)
            lacks_receipt = state.cache(plan, source).exists() and not receipt.has_share
            is_booked = lacks_receipt and station in booked_by_release_1
            source = replace(source, views=partial(received, station, None if is_booked else receipt))
            if lacks_receipt and not is_booked:
                deque(source.views(range(source.images)), maxlen=0)  # Only to count the bytes.
            holdings = state.holdings(
                plan, source, encode, lambda done: report(f"station {station}: scene {done} of {source.images}")
            )
        traffic.extend(Entry(station, Direction.DOWN, Kind.PATCHES, *sizes) for sizes in receipt.sizes)
        kit = authority.issue(Party(Role.STATION, station), state.path, "")
        kit = replace(kit, policy=Policy(min_cohort=plan.config.privacy.min_cohort))
        return Worker(workshop, station, holdings, state.memory(plan), state.secure_sum(plan, kit))

    # Only a backbone's work runs free of the interpreter's lock, and so gains from more threads.
    with ThreadPoolExecutor(max(1, cores() // torch.get_num_threads()) if encode else 1) as pool:
        try:
            workers = list(pool.map(prepare, range(len(shares))))
        finally:
            abandoned.set()
    # A report replaces the last of its name, so a run that is killed and resumed counts each receipt once.
    accounts.report("simulator", sorted(traffic))
    accounts.save()
    return workers


class LocalFleet:
    """Stations that are always there, and answer in turn. The ledger gets their payloads, but no control traffic."""

    def __init__(
        self, engine: Engine, workers: Sequence[Worker], folder: RunFolder, report: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._workers = workers
        self._spool = folder.spool
        self._report = report
        self._held_file = folder.state / "stations" / "held.json"
        seeded = versions.name_of(seeded_model(workers[0].workshop))
        self._held = {f"{worker.station}/{MODEL}": seeded for worker in workers}
        if self._held_file.exists():
            self._held |= storage.read_json(self._held_file, _HELD_FORMAT)

    def save(self) -> None:
        """Note the version that each station holds, so that a resumed run counts the same bytes."""
        if not self._engine.stage.config.private:
            storage.write_json(self._held_file, _HELD_FORMAT, self._held)

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        """There is nobody to wait for."""

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        return [worker.station for worker in self._workers if eligible(worker.station)]

    def ask(self, tasks: Mapping[int, Task], size_limit: int, enough: int | None = None) -> Answers:
        answers, decoded = Answers(), dict[str, Tensors]()
        seed = self._engine.stage.config.seed
        # With no clock to race against, the seed decides who is first.
        for station, task in sorted(
            tasks.items(), key=lambda item: seeds.derive(seed, "arrival", item[1].round, item[0])
        ):
            self._report(self._engine.activity)
            self._deliver(station, task, decoded)
            if len(answers.arrived) == enough:
                answers.absent[station] = Absence(Dropped.SURPLUS)
                continue
            try:
                answer = list(self._workers[station].answer(task, decoded, lambda: None))
            except DeclinedError as declined:
                answers.absent[station] = Absence.declined(declined.reason, str(declined))
                continue
            self._book(station, Direction.UP, Kind.UPDATE, answer)
            kind = SecretSpool if self._engine.stage.config.private else Spool
            spool = answers.arrived[station] = kind(self._spool / str(station), Chunk)
            spool.delete()
            spool.extend(answer)
        return answers

    def _deliver(self, station: int, task: Task, decoded: dict[str, Tensors]) -> None:
        for part in task.parts:
            if part.name not in decoded:
                decoded[part.name] = self._engine.shelf.as_received(part.name)
            held = self._held.get(f"{station}/{part.name}", "")
            if held != part.version:
                self._held[f"{station}/{part.name}"] = part.version
                self._book(station, Direction.DOWN, Kind.MODEL, self._engine.shelf.fetch(part, held) or [])

    def _book(self, station: int, direction: Direction, kind: Kind, payload: Sequence[Chunk]) -> None:
        raw = sum(map(chunks.raw_size, payload))
        self._engine.accounts.own.add(station, direction, kind, chunks.sent_size(payload), raw)

    def tell(self, station: int, notice: str) -> None:
        """The engine has logged it already."""

    def witnesses(self) -> Mapping[int, Witness]:
        """Their state is in the run folder, so it is never ahead of it."""
        return {}

    @property
    def revoked(self) -> Collection[int]:
        return ()

    def profiles(self) -> Mapping[int, Profile]:
        config = self._engine.stage.config
        if config.private or config.privacy.secure_aggregation:
            return {}
        held = {worker.station: worker.holdings for worker in self._workers}
        return {
            station: Profile(
                "", len(h.train), len(h.held_out), tuple(h.train.class_counts(len(config.classes)).tolist())
            )
            for station, h in held.items()
        }
