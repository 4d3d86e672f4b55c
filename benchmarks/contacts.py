"""Accuracy by hour when each station has one short contact a pass: rounds that wait for all, against buffered.

Usage: python -m benchmarks.contacts EUROSAT_FOLDER WORK_FOLDER [buffered|rounds|online ...]

Training outlasts a contact, so an update always arrives a pass after its model left.
"""

import statistics
import sys
from pathlib import Path

import fedrs

STATIONS, PASSES, PER_STEP = 20, 40, 5
PASS_S, CONTACT_S, TRAIN_S, BYTES_PER_S = 5400, 240, 600, 20_000
RECIPE = {"data": {"image_size": 32, "limit_per_class": 500}, "model": {"name": "cnn"}}


def write_plan(file):
    """No two stations are ever online together."""
    starts = ((s, n * PASS_S + s * PASS_S // STATIONS) for n in range(PASSES) for s in range(STATIONS))
    rows = [f"{station},{start},{start + CONTACT_S},{BYTES_PER_S}\n" for station, start in starts]
    file.write_text("".join(["station,start_s,end_s,bytes_per_s\n", *rows]))


def main(eurosat, work, *chosen):
    work = Path(work).resolve()
    work.mkdir(parents=True, exist_ok=True)
    write_plan(work / "passes.csv")
    away = {"contacts": str(work / "passes.csv"), "train_s": TRAIN_S, "away_s": 2 * PASS_S}
    ways = {
        "buffered": ({**away, "schedule": "buffered", "per_round": PER_STEP}, 10_000),
        "rounds": (away, 10_000),
        # As many updates as the passes allow, with none of them stale.
        "online": ({"per_round": PER_STEP}, PASSES * STATIONS // PER_STEP),
    }
    for name in chosen or ways:
        (stations, rounds), results = ways[name], []
        for seed in range(3):
            config = {
                **RECIPE,
                "seed": seed,
                "data": {**RECIPE["data"], "path": eurosat},
                "stations": {"count": STATIONS, "partition": "dirichlet", "alpha": 0.5, **stations},
                "training": {"rounds": rounds, "evaluate_every": 10},
            }
            results.append(fedrs.simulate(config, work / f"{name}-{seed}", threads=1))
        accuracies = [100 * result.accuracy for result in results]
        last = results[0]
        print(
            f"{name}: {statistics.mean(accuracies):.1f}% ({', '.join(f'{a:.1f}' for a in accuracies)}); seed 0 has "
            f"{len(last.rounds)} steps, {sum(len(record['aggregated']) for record in last.rounds)} updates and "
            f"{(last.summary['bytes']['up'] + last.summary['bytes']['down']) / 1e6:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
