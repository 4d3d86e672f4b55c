"""What `screened` catches under FedAvg on the CNN, and what it costs when no station is faulty.

Usage: python -m benchmarks.faults EUROSAT_FOLDER FEDRS_FOLDER WORK_FOLDER [sound|faulty ...]
"""

import json
import logging
import sys
from pathlib import Path
from statistics import fmean

import fedrs
from fedrs.simulation.faults import faulty_stations
from fedrs_common.config import parse

SEEDS = range(6)
KINDS = ("swapped-labels", "shuffled-labels", "noisy-images", "scaled", "reversed")
COMMON = {
    "training": {"rounds": 40, "epochs": 2, "lr": 0.02, "evaluate_every": 2},
    "compression": {"codec": "none"},
}


def federations(eurosat, fedrs_folder):
    data = {"path": eurosat, "image_size": 32, "limit_per_class": 200}
    return {
        "dirichlet": {"data": data, "stations": {"partition": "dirichlet"}},
        "ds3": {"data": data, "stations": {"partition": "ds3"}},
        "fedrs": {"data": {"path": fedrs_folder, "image_size": 32}, "stations": {"per_round": 10}},
    }


def run(work, name, federation, rule, kind, seed):
    """A result is kept in the work folder, and is not run again."""
    file = work / f"{name}-{rule}-{kind}-{seed}.json"
    if not file.exists():
        settings = {**COMMON, **federation, "seed": seed, "aggregation": {"rule": rule}}
        settings["faults"] = {"kind": kind} if kind else {}
        result, faulty = fedrs.simulate(settings, threads=1), faulty_stations(parse(settings)) if kind else []
        rounds = [{key: record.get(key) for key in ("cohort", "dropped", "why", "capped")} for record in result.rounds]
        # One round's accuracy swings by more than the differences that are sought.
        accuracy = fmean(record["accuracy"] for record in result.rounds[-9::2])
        file.write_text(json.dumps({"accuracy": 100 * accuracy, "faulty": faulty, "rounds": rounds}))
    return json.loads(file.read_text())


def screened_share(results, *, faulty):
    return fmean(
        record["dropped"].get(str(station)) == "screened"
        for result in results
        for record in result["rounds"]
        for station in record["cohort"]
        if (station in result["faulty"]) == faulty
    )


def accuracies(results):
    each = [result["accuracy"] for result in results]
    return f"{fmean(each):.1f} ({', '.join(f'{accuracy:.1f}' for accuracy in each)})"


def faulty(work, table):
    def runs(rule, kind):
        return [run(work, "dirichlet", table["dirichlet"], rule, kind, seed) for seed in SEEDS]

    print(f"The sound stations alone: {accuracies(runs('mean', 'absent'))}", flush=True)
    for kind in KINDS:
        results = runs("screened", kind)
        caught, wronged = (screened_share(results, faulty=side) for side in (True, False))
        print(f"{kind}: {accuracies(results)}; screened {caught:.0%} of faulty and {wronged:.1%} of sound", flush=True)


def sound(work, table):
    for name, federation in table.items():
        results, means = [run(work, name, federation, "screened", None, seed) for seed in SEEDS], []
        for seed, result in zip(SEEDS, results, strict=True):
            # With nobody left out and nobody capped, the weights are the mean's to the bit.
            acted = any(record["dropped"] or record["capped"] for record in result["rounds"])
            means.append(run(work, name, federation, "mean", None, seed) if acted else result)
        capped = sum(len(record["capped"] or ()) for result in results for record in result["rounds"])
        print(
            f"{name}: mean {accuracies(means)}, screened {accuracies(results)}; "
            f"{screened_share(results, faulty=False):.1%} of updates screened, {capped} capped",
            flush=True,
        )


def main(eurosat, fedrs_folder, work, *names):
    logging.disable(logging.WARNING)
    Path(work).mkdir(parents=True, exist_ok=True)
    for benchmark in (sound, faulty):
        if not names or benchmark.__name__ in names:
            benchmark(Path(work), federations(eurosat, fedrs_folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
