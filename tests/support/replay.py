"""What a run should have come to, worked out again with no network and no faults."""

import shutil

import numpy as np
import torch

from fedrs.simulation import simulator
from fedrs.simulation.local_fleet import LocalFleet
from fedrs.simulation.local_stations import LocalStations
from fedrs.simulation.workers import prepare_workers
from fedrs_common import tensor_file
from fedrs_common.credentials.authority import Authority
from fedrs_common.imagery import partition
from fedrs_common.training import model_file
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_server import assembly
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import ask
from fedrs_server.reports import summary
from fedrs_server.rounds.engine import RoundEngine
from fedrs_server.rounds.schedules import Gathered, Schedule
from fedrs_server.rounds.schedules.staleness import StaleUpdates
from fedrs_server.rounds.step import AlgorithmStep
from fedrs_server.run.requests import training_parts
from fedrs_server.run.setup import prepare
from fedrs_server.store.progress import Draw
from fedrs_server.store.run_folder import RunFolder
from fedrs_server.store.update_buffer import Update

ENDLESS = 100_000


class Replay(Schedule):
    """Counts once, with no faults, exactly the updates that the records say were counted."""

    def __init__(self, resources, records):
        super().__init__(resources)
        self.records = records

    def gather(self, fleet, checkpoint):
        record = self.records[checkpoint.progress.round]
        draw = Draw(record["round"], 1, [], record["cohort"], sorted(set(record["cohort"]) - set(record["aggregated"])))
        return Gathered.of(draw, self._requests.updates(fleet, checkpoint, draw) if record["aggregated"] else Sum())


class BufferedReplay(Replay):
    """Each update is trained again, on the model that its recorded staleness names."""

    def __init__(self, resources, records):
        super().__init__(resources, records)
        self.plain, self.tasks = resources.plain, {}
        self.stale = StaleUpdates(resources.plain, resources.requests.encodings.weighing)

    def gather(self, fleet, checkpoint):
        step, parts = checkpoint.progress.round + 1, training_parts(checkpoint)
        self.tasks[step] = self._requests.task(PHASE_TRAIN, step, 1, parts)
        for name in parts:
            self._requests.versions.keep(name)
        tasks = {int(station): self.tasks[step - age] for station, age in self.records[step - 1]["staleness"].items()}
        arrived = ask(fleet, tasks, self.plain.size_limit(PHASE_TRAIN)).arrived
        return self.stale.step(checkpoint, {Update(tasks[s].round, s): arrived[s] for s in arrived}, {})


def replayed_weights(config, records, out):
    config, folder = config.changed("training", rounds=len(records), evaluate_every=ENDLESS), RunFolder(out)
    authority, cpu = Authority.create(), torch.device("cpu")
    with folder.claimed(config) as run:
        setup, checkpoint = prepare(run, folder, cpu)
        workers = prepare_workers(setup, partition.deal(config), authority, cpu, lambda text: None)
        resources = assembly.resources_of(setup, authority.pem)
        schedule = (BufferedReplay if config.schedule == "buffered" else Replay)(resources, records)
        step = AlgorithmStep(setup.encodings.algorithm, config.stations.count)
        engine = RoundEngine(checkpoint, resources, assembly.evaluator_of(setup, resources), schedule, step)
        fleet = LocalFleet(LocalStations(setup, workers), config, lambda text: None)
        return summary.conclude(setup, engine, fleet, engine.run(fleet))["weights_sha256"]


def head_of(file):
    tensors = tensor_file.read(file, model_file.FORMAT)[0]
    return np.column_stack([tensors["head.weight"], tensors["head.bias"]])


def fresh_head(config, folders, out):
    """That of a new federation of the stations that have these folders."""
    (out / "data").mkdir(parents=True)
    for number, folder in enumerate(folders):
        shutil.copytree(folder, out / "data" / str(number))
    config = config.changed("stations", count=len(folders), schedule="rounds", partition="folders", wait_for=None)
    config = config.changed("data", path=str(out / "data")).changed("privacy", secure_aggregation=False)
    simulator.run(config, out / "run")
    return head_of(out / "run" / "model.safetensors")


def is_same_head(one, other):
    """Features differ in their last bits with the batch that an image was encoded in."""
    return one.shape == other.shape and np.abs(one - other).max() < 1e-3 * np.abs(other).max()
