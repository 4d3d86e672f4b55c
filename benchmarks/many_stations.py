"""`fedrs run` with 135 real station processes, of which a fifth are killed along the way.

Usage: python -m benchmarks.many_stations EUROSAT_FOLDER
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from fedrs_server.store.run_folder import RunFolder

ROUNDS, KILLED = 20, 27


def summed_pss(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def main(data):
    settings = [f"training.rounds={ROUNDS}", "training.evaluate_every=10", "training.epochs=1", "stations.grace_s=2"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, began, peak, killed = RunFolder(Path(scratch, "run")), time.monotonic(), 0, []
        command = [
            sys.executable,
            "-m",
            "fedrs",
            "run",
            "--preset",
            "fedrs-bench",
            "--data",
            data,
            "--out",
            folder.path,
        ]
        launcher = psutil.Popen([*command, *(f"--set={s}" for s in settings)], stdout=subprocess.DEVNULL)
        rng = random.Random(0)
        while launcher.poll() is None:
            children = launcher.children()
            peak = max(peak, summed_pss([launcher, *children]))
            due = min(KILLED, 2 * len(folder.records())) - len(killed)
            if due:
                alive = [c for c in children if c not in killed and c.name().startswith("fedrs-client")]
                for station in rng.sample(alive, due):
                    station.kill()
                    killed.append(station)
            time.sleep(3)
        records = folder.records()
        dropped = Counter(reason for record in records for reason in record["dropped"].values())
        print(f"Exit status {launcher.returncode} after {len(records)} rounds and {time.monotonic() - began:.0f} s")
        print(f"{len(killed)} stations killed, {len(records[-1]['evaluated'])} left, dropped {dict(dropped)}")
        print(f"Peak of the summed PSS: {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main(sys.argv[1])
