"""The default model, and the preset `accurate`, on three datasets, over three seeds.

Usage: python -m benchmarks.accurate DATA_FOLDER WORK_FOLDER [CASE ...]

DATA_FOLDER holds ucm, eurosat and eurosat_ms. Features are kept in WORK_FOLDER, so each image is encoded once a case.
"""

import sys
from pathlib import Path
from statistics import fmean

from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved

SEEDS = range(3)
EVEN = "algorithm.balance=0"
CASES = {
    "ucm-30": ("ucm", ["data.limit_per_class=30"]),
    "chips": ("eurosat_ms", []),
    "chips-true-colour": ("eurosat_ms", ["data.rgb_bands=[4, 3, 2]"]),
    "ucm": ("ucm", [EVEN, "stations.partition=ds3"]),
    "eurosat": ("eurosat", [EVEN]),
    "eurosat-112": ("eurosat", [EVEN, "data.image_size=112"]),
    "eurosat-64": ("eurosat", [EVEN, "data.image_size=64"]),
}


def main(data, work, *cases):
    print("| Case | Accuracy by seed, % | Mean, % |")
    for case in cases or CASES:
        dataset, settings = CASES[case]
        scores = []
        for seed in SEEDS:
            preset = "accurate" if EVEN in settings else None
            config = assemble(preset=preset, data=f"{data}/{dataset}", assignments=[*settings, f"seed={seed}"])
            summary = simulator.run(resolved(config), Path(work, f"{case}-{seed}"), features_in=Path(work, "features"))
            scores.append(100 * summary["accuracy"])
        print(f"| {case} | {', '.join(f'{score:.1f}' for score in scores)} | {fmean(scores):.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
