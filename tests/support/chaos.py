"""A federation under seeded random faults. `make chaos` runs the long form, and the tests run a short one."""

import itertools
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from fedrs.simulation.local_fleet import LocalFleet
from fedrs.simulation.local_stations import LocalStations
from fedrs.simulation.workers import prepare_workers
from fedrs_common.credentials.authority import Authority
from fedrs_common.imagery import partition
from fedrs_server.aggregation.summation import Sum
from fedrs_server.reports import summary
from fedrs_server.rounds import assembly
from fedrs_server.rounds.schedules import Gathered, Schedule
from fedrs_server.rounds.setup import prepare
from fedrs_server.store.progress import Draw
from fedrs_server.store.run_folder import RunFolder
from tests.support import images
from tests.support.processes import Federation, Processes
from tests.support.proxy import Proxy

ENDLESS = 100_000
SETTINGS = (
    "stations.count=5",
    "stations.per_round=4",
    "stations.grace_s=1",
    "stations.deadline_s=20",
    "network.heartbeat_s=0.3",
    f"training.rounds={ENDLESS}",
    "training.evaluate_every=3",
    # State on both sides and differences between versions, so that anything applied twice or not at all shows.
    "training.algorithm=scaffold",
    "compression.codec=quantized",
)


class Chaos:
    def __init__(self, fed, stack, seed):
        self.fed, self.rng, self.injected, self.committed = fed, random.Random(seed), Counter(), []
        self.proxies, self.starters = [], {"coordinator": fed.coordinator}
        self.starters["data-server"] = partial(fed.data_server, "--coordinator", self.proxy(stack, fed.address))
        for station in range(fed.config.stations.count):
            main, data = self.proxy(stack, fed.address), self.proxy(stack, fed.config.network.data_server)
            self.starters[f"station-{station}"] = partial(
                fed.station, station, "--coordinator", main, "--data-server", data
            )
        self.running = {name: start() for name, start in self.starters.items()}

    def proxy(self, stack, target):
        self.proxies.append(stack.enter_context(Proxy(target)))
        return self.proxies[-1].address

    def pause(self, longest):
        """The random moments are the point here, so this sleeps."""
        time.sleep(self.rng.uniform(0, longest))
        records = self.fed.run.records()
        assert records[: len(self.committed)] == self.committed, "a committed round was lost or changed"
        self.committed = records
        for name, process in self.running.items():
            assert process.alive, f"{name} ended by itself:\n{process.output}"

    def inject(self):
        fault = self.rng.choice(["kill", "kill", "terminate", "freeze", "cut", "cut", "stall", "delay", "throttle"])
        name = self.rng.choice([*self.running, "coordinator"])
        process, proxy = (
            self.running[name],
            self.rng.choice([self.proxies[0], *self.proxies[1::2] * 3, *self.proxies[2::2]]),
        )
        self.injected[fault] += 1
        if fault in ("kill", "terminate"):
            process.signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            process.wait()
            del self.running[name]
            self.pause(1.2)
            self.running[name] = self.starters[name]()
        elif fault == "freeze":
            process.signal(signal.SIGSTOP)
            self.pause(2)
            process.signal(signal.SIGCONT)
        elif fault == "cut":
            proxy.cut()
        else:
            if fault == "stall":
                proxy.flowing.clear()
            proxy.delay_s, proxy.bytes_per_second = 0.1 * (fault == "delay"), 20_000 * (fault == "throttle")
            self.pause(1.5)
            proxy.delay_s, proxy.bytes_per_second = 0.0, None
            proxy.flowing.set()
        self.pause(0.8)

    def finish(self):
        """Give the run an end three rounds on, and check that it gets there."""
        self.fed.rounds_done(len(self.committed) + 2)
        self.running["coordinator"].kill()
        rounds = len(self.fed.run.records()) + 3
        self.fed.edit(f"rounds = {ENDLESS}", f"rounds = {rounds}")
        self.fed.coordinator().succeeds()
        records = self.fed.run.records()
        assert records[: len(self.committed)] == self.committed
        assert [record["round"] for record in records] == list(range(1, rounds + 1))
        for name, process in self.running.items():
            assert "Traceback" not in process.output, f"{name}:\n{process.output}"
        return records


class Replay(Schedule):
    """Counts once, with no faults, exactly the updates that the records say were counted."""

    def __init__(self, means, records):
        super().__init__(means)
        self.records = records

    def gather(self, fleet, checkpoint):
        record = self.records[checkpoint.progress.round]
        draw = Draw(record["round"], 1, [], record["cohort"], sorted(set(record["cohort"]) - set(record["aggregated"])))
        return Gathered.of(draw, self._requests.updates(fleet, checkpoint, draw) if record["aggregated"] else Sum())


def replayed_weights(config, records, out):
    config, folder = config.changed("training", rounds=len(records), evaluate_every=ENDLESS), RunFolder(out)
    authority, cpu = Authority.create(), torch.device("cpu")
    with folder.claimed(config) as run:
        setup, checkpoint = prepare(run, folder, cpu)
        workers = prepare_workers(setup, partition.deal(config), authority, cpu, lambda text: None)
        means = assembly.means_of(setup, authority.pem)
        parts = replace(assembly.parts_of(setup, means), schedule=Replay(means, records))
        engine = assembly.engine_of(setup, checkpoint, parts)
        fleet = LocalFleet(LocalStations(setup, workers), config, lambda text: None)
        return summary.conclude(setup, engine, fleet, engine.run(fleet))["weights_sha256"]


def run(folder, scenes, seed, faults, masked):
    with Processes(folder / "logs") as processes, ExitStack() as stack:
        masks = f"privacy.secure_aggregation={str(masked).lower()}"
        fed = Federation(folder / "federation", processes, scenes, [*SETTINGS, masks, f"seed={seed}"])
        chaos = Chaos(fed, stack, seed)
        for _ in range(faults):
            chaos.inject()
        records = chaos.finish()
    assert fed.summary()["weights_sha256"] == replayed_weights(fed.config, records, folder / "replay")
    return chaos.injected, records


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    folder = Path(tempfile.mkdtemp(prefix="fedrs-chaos-"))
    print(f"Logs and run folders are in {folder}")
    scenes = images.write_folder(folder / "scenes", per_class=20)
    for seed, masked in zip(range(1, 5), itertools.cycle([False, True])):
        injected, records = run(folder / str(seed), scenes, seed, 50, masked)
        dropped = Counter(reason for record in records for reason in record["dropped"].values())
        print(
            f"seed {seed}, masks {masked}: {len(records)} rounds, faults {dict(injected)}, dropped {dict(dropped)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
