"""What LoRA gains over the closed-form head that it starts from, under DS3, and what it uploads.

Usage: python -m benchmarks.lora EUROSAT_FOLDER WORK_FOLDER [KEY=VALUE ...]

Features and runs are kept in WORK_FOLDER. The settings apply to the LoRA runs.
"""

import sys
from pathlib import Path
from statistics import fmean

from fedrs.simulation import simulator
from fedrs_common import storage
from fedrs_common.dataset.resolve import assemble, resolved

SEEDS = range(3)
COMMON = ["data.image_size=64", "data.limit_per_class=200", "data.test_fraction=0.5", "stations.partition=ds3"]
# Uncompressed, an update's size does not depend on how many images made it.
ONE_UPDATE = [
    "data.limit_per_class=4",
    "stations.count=1",
    "stations.partition=iid",
    "training.rounds=1",
    "compression.codec=none",
]


def main(eurosat, work, *settings):
    def run(name, preset, *own):
        config = resolved(assemble(preset=preset, data=eurosat, assignments=[*COMMON, *own]))
        return simulator.run(config, Path(work, name), features_in=Path(work, "features"))

    print("| Seed | Closed form, % | After LoRA, % | Gain |")
    pairs, recipe = [], storage.fingerprint(settings)[:8]
    for seed in SEEDS:
        began = 100 * run(f"solved-{seed}", "accurate", "algorithm.balance=0", f"seed={seed}")["accuracy"]
        onward = [f"seed={seed}", f"model.start_from={work}/solved-{seed}", "training.evaluate_every=1000", *settings]
        ended = 100 * run(f"lora-{recipe}-{seed}", "lora", *onward)["accuracy"]
        pairs.append((began, ended))
        print(f"| {seed} | {began:.1f} | {ended:.1f} | {ended - began:+.1f} |", flush=True)
    began, ended = map(fmean, zip(*pairs, strict=True))
    print(f"| Mean | {began:.1f} | {ended:.1f} | {ended - began:+.1f} |")

    start = [f"model.start_from={work}/solved-0", *settings, *ONE_UPDATE]
    for name, own in (("adapters", []), ("whole", ["model.lora_rank=", "model.trained_blocks="])):
        (traffic,) = run(f"{name}-{recipe}", "lora", *start, *own)["stations"].values()
        print(f"One update, {name}: {traffic['up']:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
