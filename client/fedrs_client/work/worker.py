"""A station's answer to a task. The real station and the simulator both get it here."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from fedrs_client.work import clipping
from fedrs_client.work.memory import MemoryStore
from fedrs_client.work.secure_sum import SecureSum
from fedrs_common import seeds
from fedrs_common.algorithms import Algorithm
from fedrs_common.algorithms.base import Memory, State, Summand
from fedrs_common.errors import ImpossibleError
from fedrs_common.models import network
from fedrs_common.privacy.graph import fewest_honest
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol import layouts
from fedrs_common.protocol.agreement import MOST_IMAGES, Agreement
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import MODEL, SURVEY
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Arrays, Tensors
from fedrs_common.training import personal
from fedrs_common.training.examples import Holdings
from fedrs_common.training.learner import Learner
from fedrs_common.training.site import LocalSite
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import OutOfRangeError, require_finite
from fedrs_common.wire.codecs import CHANGES, Encoding, TopK
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.secure_pb2 import Terms
from fedrs_proto.v1.tensors_pb2 import Chunk

log = logging.getLogger(__name__)

_RESIDUAL, _PERSONAL = "topk-residual", "personal-tensors"
_UNFIT, _FAULTY = "its answer does not fit a masked sum", "it found its own answer impossible, and its log says why"


class DeclinedError(Exception):
    """The station will not answer this task."""

    def __init__(self, reason: pb.Refusal.Reason.ValueType, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class WorkerSetup:
    """What does not depend on the station, so that simulated ones can share it."""

    plan: Plan
    algorithm: Algorithm
    learner: Learner
    encodings: Encodings
    frozen: frozenset[str]
    """The names of the backbone's tensors that do not travel in rounds."""
    personal: frozenset[str] = frozenset()
    """And those of the model's that never leave the station."""

    @staticmethod
    def of(plan: Plan, device: torch.device, frozen: Arrays | None = None) -> "WorkerSetup":
        model, algorithm, names = initial_network(plan), plan.config.make_algorithm(), frozenset(frozen or ())
        if frozen and not plan.blueprint.frozen:
            network.load(model.backbone, frozen)
        own = personal.names(plan.config, model, names)
        expected = layouts.Layouts.of(plan, algorithm, *network.split_state(model, names, own), own)
        learner = Learner(model, plan.blueprint, plan.config.training, device)
        return WorkerSetup(plan, algorithm, learner, Encodings(plan.config, algorithm, expected), names, own)


def initial_network(plan: Plan) -> network.Network:
    """The network that the seed gives. Unless the run is pretrained, it is the one that the coordinator began with."""
    blueprint, seed = plan.blueprint, plan.config.seed
    return network.new_network(
        blueprint, plan.width, None if blueprint.frozen else network.new_backbone(blueprint, seed), seed
    )


def personal_tensors(store: MemoryStore, last_counted: int) -> Tensors:
    """Empty until an update of the station has been counted."""
    memory = store.load(last_counted)
    if memory is None:
        log.warning("This station's personal tensors of round %d are lost, so it has the untrained ones", last_counted)
    return (memory or {}).get(_PERSONAL, Tensors())


@dataclass(frozen=True)
class Worker:
    setup: WorkerSetup
    station: int
    holdings: Holdings
    memory: MemoryStore
    secure_sum: SecureSum | None
    """With one, nothing leaves unmasked."""

    def own_model(self, model: Arrays, last_counted: int) -> Tensors:
        """The coordinator's model, with this station's personal tensors if it has any."""
        return Tensors({**model, **(personal_tensors(self.memory, last_counted) if self.setup.personal else {})})

    def answer(self, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> Iterable[Chunk]:
        """`pulse` is called often, and raises to abandon the work."""
        if task.withhold:
            raise DeclinedError(pb.Refusal.REASON_WITHHELD)
        encodings, job = self.setup.encodings, _Job(self, task, parts, pulse)

        try:
            if self.secure_sum is None:
                answer = {**job.agreement(), **job.encoded(encodings.answer(task.phase), 1)}
                return chunks.stream(answer, compress=encodings.compress)
            if task.secure.HasField("envelopes"):
                return chunks.stream(job.masked(self.secure_sum), compress=False)  # Masks do not deflate.
            return chunks.encode_message(self.secure_sum.respond(task, parts))
        except (OutOfRangeError, ImpossibleError) as error:
            has_diverged = isinstance(error, OutOfRangeError) and not self.setup.algorithm.closed_form
            reason = pb.Refusal.REASON_DIVERGED if has_diverged else pb.Refusal.REASON_IMPOSSIBLE
            if self.secure_sum is None:
                raise DeclinedError(reason, str(error)) from error
            # Which tensor it was, and how, would describe this station's data outside the masks.
            log.warning("This station cannot answer %s: %s", task.key, error)
            raise DeclinedError(reason, _UNFIT if isinstance(error, OutOfRangeError) else _FAULTY) from error
        except ProtocolError as error:
            raise DeclinedError(pb.Refusal.REASON_INVALID, str(error)) from error


class _Job:
    """The work behind one answer of tensors."""

    def __init__(self, worker: Worker, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> None:
        self._worker = worker
        self._task = task
        self._parts = parts
        self._pulse = pulse
        self._config = worker.setup.plan.config
        self._algorithm = worker.setup.algorithm
        self._possible = worker.setup.encodings.checks
        self._rng = seeds.generator(self._config.seed, "rounding", task.round, worker.station)

    def encoded(self, encoding: Encoding, honest: int) -> Tensors:
        """`honest` is the fewest stations that the answer is sure to be summed with, itself included."""
        with np.errstate(all="ignore"):
            if not self._config.disclosure.metrics:
                return self._private_update(encoding, honest)
            if self._task.phase == pb.PHASE_TRAIN:
                return self._update(encoding)
            answer = self._survey() if self._task.phase == pb.PHASE_SURVEY else self._scores()
            require_finite(answer)
            if self._worker.secure_sum:
                self._check_survey_or_scores(answer)
            return encoding.shrink(answer, self._rng)

    def agreement(self) -> Tensors:
        examples, config = self._worker.holdings.train, self._config
        is_possible = config.disclosure.metrics and config.data.task == "classify" and len(examples)
        if not (self._task.wants_agreement and is_possible):
            return Tensors()
        rng = seeds.generator(config.seed, "agreement", self._task.round, self._worker.station)
        rows = np.sort(rng.permutation(len(examples))[:MOST_IMAGES])
        model = self._worker.own_model(layouts.whole_model(self._parts[MODEL]), self._task.last_counted)
        with np.errstate(all="ignore"):
            found = Agreement.of(
                self._worker.setup.learner.logits(examples, model, rows, self._pulse), examples.labels[rows]
            )
        return found.to_tensors() if found else Tensors()

    def _check_survey_or_scores(self, answer: Tensors) -> None:
        train, held_out = len(self._worker.holdings.train), len(self._worker.holdings.held_out)
        if self._task.phase == pb.PHASE_SURVEY:
            self._possible.check_survey(answer, self._possible.sender(train, round=self._task.round))
        else:
            self._possible.check_scores(answer, held_out, train)

    def masked(self, secure_sum: SecureSum) -> Tensors:
        terms = secure_sum.terms(self._task)
        masked = self._worker.setup.encodings.masked(terms)
        encoding = masked.of_station(self._worker.station)

        def produce(terms: Terms) -> Tensors:
            return self._gauged(encoding) if terms.gauge else self.encoded(encoding, fewest_honest(len(terms.cohort)))

        return masked.packed(secure_sum.mask(self._task, self._parts, produce))

    def _gauged(self, encoding: Encoding) -> Tensors:
        """Training is seeded, so this is the update that the round will ask for. It leaves the memory as it is."""
        state, memory, site = self._start()
        with np.errstate(all="ignore"):
            summand = self._algorithm.contribute(state, memory, site)
            return encoding.shrink(require_finite(layouts.changes_alone(summand)), self._rng)

    def _received(self) -> tuple[State, Tensors]:
        return layouts.received_state(self._parts, self._config.stations.count, self._task.round)

    def _start(self) -> tuple[State, dict[str, Tensors], LocalSite]:
        (state, buffers), memory = self._received(), dict(self._memory())
        buffers.update(memory.pop(_PERSONAL, {}))
        return state, memory, self._site(buffers)

    def _site(self, buffers: Tensors) -> LocalSite:
        examples = self._worker.holdings.train
        return LocalSite(
            self._worker.setup.learner,
            examples,
            size=len(examples),
            seed=seeds.derive(self._config.seed, "training", self._task.round, self._worker.station),
            buffers=buffers,
            surveyed=Summand.from_arrays(self._parts.get(SURVEY, {})),
            pulse=self._pulse,
            round=self._task.round,
            personal=self._worker.setup.personal,
        )

    def _survey(self) -> Tensors:
        return (self._algorithm.survey(self._site(Tensors())) or Summand()).to_arrays()

    def _scores(self) -> Tensors:
        model = self._worker.own_model(layouts.whole_model(self._parts[MODEL]), self._task.last_counted)
        holdings, setup = self._worker.holdings, self._worker.setup
        counts, loss = setup.learner.score(holdings.held_out, model, self._pulse)
        return layouts.scores(layouts.sendable_counts(setup.plan, counts), loss, len(holdings.train))

    def _private_update(self, encoding: Encoding, honest: int) -> Tensors:
        """The station's half of differential privacy. It counts for one, whatever its images."""
        if self._task.phase != pb.PHASE_TRAIN:
            raise ProtocolError("under differential privacy a station releases nothing but its clipped update")
        state, buffers = self._received()
        summand = self._algorithm.contribute(state, {}, replace(self._site(buffers), size=1))
        return clipping.encode(layouts.changes_alone(summand), encoding, self._rng, self._config.privacy, honest)

    def _memory(self) -> Memory:
        last_counted, algorithm = self._task.last_counted, self._algorithm
        memory = self._worker.memory.load(last_counted)
        if memory is not None or not (algorithm.has_memory or self._config.compression.codec == "topk"):
            return memory or {}
        log.warning("This station's state of round %d is missing or damaged", last_counted)
        if algorithm.remembers and algorithm.station_means:
            raise DeclinedError(pb.Refusal.REASON_STATE_LOST, f"it has lost its state of round {last_counted}")
        return {}

    def _packed(self, summand: Summand, state: State, site: LocalSite) -> Tensors:
        trained = 0 if site.loss is None else site.size
        bounded = None if self._config.training.max_update_norm is None else site.bounded
        beside = layouts.uploaded(site.buffers, site.personal), (site.loss or 0.0) * trained, trained, bounded
        update = require_finite(layouts.update(summand, *beside))
        packed = self._algorithm.pack(summand, site.surveyed)
        if self._worker.secure_sum or packed is not summand:  # Either would hide a fault from the coordinator.
            sender = self._possible.sender(site.size, site.class_counts.tolist(), state, site.round)
            self._possible.check_update(update, sender)
        return update if packed is summand else require_finite(layouts.update(packed, *beside))

    def _update(self, encoding: Encoding) -> Tensors:
        task, store = self._task, self._worker.memory
        state, memory, site = self._start()
        residual = memory.pop(_RESIDUAL, Tensors())
        summand = self._algorithm.contribute(state, memory, site)
        update, kept = self._packed(summand, state, site), summand.kept
        del summand  # The update holds its changes, and replaces them below.
        own = require_finite(Tensors({name: site.buffers[name] for name in sorted(site.personal)}))
        update.update(residual + update)
        wire = encoding.shrink(update, self._rng)
        if self._algorithm.has_memory or isinstance(encoding, TopK):
            sent = encoding.expand(wire)
            memory = dict(self._algorithm.remember(state, memory, replace(Summand.from_arrays(sent), kept=kept)))
            if own:
                memory[_PERSONAL] = own
            if isinstance(encoding, TopK):
                corrected = tuple(f"{CHANGES}{name}/" for name in self._algorithm.self_correcting)
                owed = [name for name in update if name.startswith(CHANGES) and not name.startswith(corrected)]
                memory[_RESIDUAL] = Tensors({name: update[name] - sent[name] for name in owed})
            store.save_pending(task.round, task.last_counted, memory)
        return wire
