"""The real engine on a model of three weights, and a fleet that answers as a test tells it to."""

import numpy as np

from fedrs_common import tasks
from fedrs_common.algorithms.base import Summand
from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol import layouts
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.plan import Plan
from fedrs_common.tasks import calibration
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server import assembly
from fedrs_server.fleet import Absence, Answers, Reach, anyone, never
from fedrs_server.run.setup import Setup
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.model_versions import ModelVersions
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder


def scores(confusion, loss):
    counts = calibration.without(tasks.create("ab").no_counts())
    return layouts.scores(Tensors(counts, confusion=np.array(confusion)), loss)


SCORES = scores([[2, 1], [0, 1]], 4.0)


def update(change):
    summand = Summand({"delta": Tensors(w=np.full(3, change, np.float32))}, {"images": 1})
    return layouts.update(summand, {}, 1.0, 1)


class ScriptedFleet:
    """`script(station, task)` gives tensors, an Absence, Reach.GONE, or None for the usual answer."""

    task = Task(key="train", phase=PHASE_TRAIN)
    hour, withdrawn = None, ()

    def __init__(self, folder, count, script):
        self.folder, self.script, self.members, self.order = folder, script, range(count), list(range(count))
        self.open, self.keys, self.notices, self.revoked, self.answers = {}, [], {}, (), Answers()

    def now(self):
        return 0.0

    def assemble(self, needed, returning):
        pass

    def live(self, needed, eligible=anyone, give_up=never):
        return list(filter(eligible, self.members))

    def post(self, tasks, size_limit):
        self.open |= tasks
        self.answers.awaited |= dict.fromkeys(tasks, Reach.ONLINE)
        self.keys += {task.key for task in tasks.values()}

    def collect(self, until):
        answers = self.answers
        answers.idle = [station for station in self.order if station not in self.open]
        for station in sorted(answers.awaited, key=lambda s: (self.open[s].round, self.order.index(s))):
            if not until(answers):
                self.perform(station, self.open[station])
        assert until(answers), "the engine would wait for ever"
        return Answers(dict(answers.arrived), dict(answers.absent), dict(answers.awaited), answers.idle)

    def perform(self, station, task):
        answer = self.script(station, task) or (update(station + 1) if task.phase == PHASE_TRAIN else SCORES)
        del self.answers.awaited[station]
        if isinstance(answer, Reach | Absence):
            (self.answers.awaited if isinstance(answer, Reach) else self.answers.absent)[station] = answer
        else:
            spool = self.answers.arrived[station] = Spool(self.folder / f"{station}.{task.key}", Chunk)
            spool.delete()
            spool.extend(chunks.encode(answer, compress=False))

    def cancel(self, stations):
        for station in list(stations):
            for table in (self.open, self.answers.arrived, self.answers.absent, self.answers.awaited):
                table.pop(station, None)

    def tell(self, station, notice):
        self.notices[station] = notice

    def profiles(self):
        return {}

    def witnesses(self):
        return {}


class TinyRun:
    def __init__(self, path, *settings, script=lambda station, task: None):
        usual = ["data.classes=['a', 'b']", "stations.count=3", "training.rounds=2"]
        config, self.folder = parse(combined(assignments=[*usual, *settings])), RunFolder(path / "run")
        with self.folder.claimed(config) as run:
            blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=16)
            plan = Plan(run_id=run.id, config=config, blueprint=blueprint, width=1)
        algorithm, weights = config.make_algorithm(), Tensors(w=np.zeros(3, np.float32))
        encodings = Encodings(config, algorithm, layouts.Layouts.of(plan, algorithm, weights, Tensors()))
        self.versions = ModelVersions(encodings, self.folder.versions)
        store = self.folder, self.folder.traffic(), self.versions
        setup = Setup(config, plan, Tensors(), 3, encodings, lambda: None, None, *store)
        start = Checkpoint(algorithm.start(weights, config.stations.count), Tensors(), Progress())
        resources = assembly.resources_of(setup, b"")
        self.engine = assembly.loop_of(
            self.folder.restore() or start, resources, assembly.evaluator_of(setup, resources)
        )
        self.dropouts = setup.dropouts
        self.fleet = ScriptedFleet(path, config.stations.count, script)

    def weight(self):
        """As the run folder has it."""
        return self.folder.restore().state.weights["w"][0]
