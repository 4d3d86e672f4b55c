"""Bytes against accuracy, and privacy against accuracy, on EuroSAT with the fedrs-bench preset for 60 rounds.

Usage: python -m benchmarks.updates EUROSAT_FOLDER WORK_FOLDER [VARIANT:SEED ...]

It runs the named cells, or all of them, and then prints a table of those in WORK_FOLDER. Finished cells are kept.
The coordinator holds the test set, so the bytes are those of training alone.
"""

import csv
import json
import sys
from pathlib import Path
from statistics import mean

import fedrs
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue

ROUNDS, SCORED = 60, 10
QUANTIZED = {"compression": {"codec": "quantized"}}
COMPRESSION = {
    "float32": {"compression": {"codec": "none"}},
    "quantized": QUANTIZED,
    "masked": {**QUANTIZED, "privacy": {"secure_aggregation": True}},
}
# With a fifth of the weights, what a masked sum sends beside them counts five times as much.
SMALL = {"data": {"image_size": 32}}
COMPRESSION |= {
    "small-float32": COMPRESSION["float32"] | SMALL,
    "small-masked-4-bits": {**COMPRESSION["masked"], **SMALL, "compression": {"codec": "quantized", "masked_bits": 4}},
}


def private(**privacy):
    return {"training": {"algorithm": "feddp", "epochs": 1}, "privacy": {"clip": 0.05, **privacy}}


PRIVACY = {
    "no-privacy": {"training": {"epochs": 1}},
    **{f"epsilon-{epsilon}": private(epsilon=epsilon) for epsilon in (2, 8, 32)},
}
CELLS = [f"{name}:{seed}" for seed in range(3) for name in COMPRESSION] + [f"{name}:0" for name in PRIVACY]


def link_split(source, work):
    whole = partition.split(catalogue.scan(source), seed=0, fraction=0.2)
    for side, items in (("train", whole.train), ("test", whole.held_out)):
        for item in items:
            link = work / side / item.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(item.path)


def run(cell, work):
    name, seed = cell.split(":")
    settings = {**(COMPRESSION | PRIVACY)[name], "seed": int(seed)}
    settings["data"] = {**settings.get("data", {}), "path": work / "train", "test_path": work / "test"}
    # Scoring costs as much as a round's training, so the rounds that do not count are run without it.
    stages = [(ROUNDS, ROUNDS)] if name in PRIVACY else [(ROUNDS - SCORED, ROUNDS), (ROUNDS, 1)]
    for rounds, every in stages:
        training = {**settings.get("training", {}), "rounds": rounds, "evaluate_every": every}
        fedrs.simulate({**settings, "training": training}, work / f"{name}-{seed}", preset="fedrs-bench")


def measure(folder):
    summary = json.loads((folder / "summary.json").read_text())
    records = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    weights_moved = summary["parameters"] * 10 * ROUNDS
    with (folder / "ledger.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] != "patches"]
    bits = {
        way: 8 * sum(int(r["sent"]) for r in rows if r["direction"] == way) / weights_moved for way in ("up", "down")
    }
    scores = [record["accuracy"] for record in records[-SCORED:] if record["accuracy"] is not None]
    shares = {key: mean(record.get(key, 0) for record in records) for key in ("clipped", "wrapped")}
    lost = sum("wrapped" in record and not record["aggregated"] for record in records)
    return {**bits, **shares, "accuracy": 100 * mean(scores), "lost": lost, "summary": summary}


def report(work):
    print(
        "| Variant | Bits a weight, up | down | Fewer bytes | Accuracy by seed | Mean "
        "| Clipped | Wrapped | Rounds lost | Epsilon | Noise |"
    )
    for name in COMPRESSION | PRIVACY:
        runs = [measure(file.parent) for file in sorted(work.glob(f"{name}-?/summary.json"))]
        if runs := [cell for cell in runs if cell["summary"]["rounds"] == ROUNDS]:
            up, down, accuracy, clipped = (mean(c[key] for c in runs) for key in ("up", "down", "accuracy", "clipped"))
            wrapped, lost = mean(cell["wrapped"] for cell in runs), sum(cell["lost"] for cell in runs)
            by_seed, summary = ", ".join(f"{cell['accuracy']:.1f}" for cell in runs), runs[0]["summary"]
            print(
                f"| {name} | {up:.2f} | {down:.2f} | {64 / (up + down):.1f} | {by_seed} | {accuracy:.1f} "
                f"| {clipped:.4%} | {wrapped:.4%} | {lost} "
                f"| {summary.get('epsilon', 0):.2f} | {summary.get('noise_multiplier', 0):.2f} |"
            )


def main(source, work, *cells):
    source, work = Path(source).resolve(), Path(work).resolve()
    link_split(source, work)
    for cell in cells or CELLS:
        run(cell, work)
    report(work)


if __name__ == "__main__":
    main(*sys.argv[1:])
