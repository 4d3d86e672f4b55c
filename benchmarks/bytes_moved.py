"""Accuracy against all the bytes that a run moves, on UC Merced under DS3.

Usage: python -m benchmarks.bytes_moved UCM WORK [PLOT.png] [NAME ...]

A run that WORK already holds is not repeated.
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved

SEEDS = (0, 1, 2)
WAYS = {
    "thin-link": ("thin-link", []),
    "thumbnails": ("thin-link", ["patches.mask_ratio=0", "data.image_size=96"]),
    "one-shot": ("one-shot", ["algorithm.balance=0"]),
    "the masked-patch paper": ("masked-mae", []),
    "every scene whole": ("accurate", ["patches.codec=jpeg", "algorithm.rounded=true", "algorithm.balance=0"]),
}


def measure(name, ucm, work):
    preset, settings = WAYS[name]
    for seed in SEEDS:
        out = work / f"{name.replace(' ', '-')}-{seed}"
        if not (out / "summary.json").exists():
            config = assemble(
                preset=preset, data=ucm, assignments=["stations.partition=ds3", f"seed={seed}", *settings]
            )
            simulator.run(resolved(config), out, features_in=work / "features")
        yield json.loads((out / "summary.json").read_text())


def draw(points, out):
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="MB moved in the whole run, both ways", ylabel="Accuracy, %")
    for name, (megabytes, accuracies) in points.items():
        mean, colour = fmean(accuracies), "#c2410c" if name == "thin-link" else "#1f4e9c"
        spread = [[mean - min(accuracies)], [max(accuracies) - mean]]
        ring = {"markersize": 11, "fillstyle": "none"} if name == "thumbnails" else {}  # It lies on thin-link.
        axes.errorbar(megabytes, mean, spread, fmt="o", color=colour, **ring)
        below = name in ("thumbnails", "one-shot")
        label = f"{name}\n{mean:.1f}%, {megabytes:.3g} MB"
        axes.annotate(
            label, (megabytes, mean), xytext=(8, -26 if below else 4), textcoords="offset points", color=colour
        )
    axes.set(xlim=(3, 8000), ylim=(15, 110), yticks=range(20, 101, 20))
    axes.set_xticks([3, 10, 30, 100, 300, 1000], ["3", "10", "30", "100", "300", "1,000"])
    axes.set_title("UC Merced, ten stations with five classes each: mean and range of three seeds", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(out, dpi=130)


def main(ucm, work, *rest):
    points = {}
    print("| | Bytes a scene | Scenes, MB | Up, MB | Down, MB | All, MB | Accuracy by seed, % | Mean |")
    for name in [name for name in rest if name in WAYS] or WAYS:
        summaries = list(measure(name, ucm, Path(work)))
        moved = {kind: fmean(summary["bytes"][kind] for summary in summaries) for kind in summaries[0]["bytes"]}
        accuracies = [100 * summary["accuracy"] for summary in summaries]
        points[name] = sum(moved.values()) / 1e6, accuracies
        sizes = " | ".join(f"{moved[kind] / 1e6:.2f}" for kind in ("patches", "up", "down"))
        by_seed = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        each = moved["patches"] / summaries[0]["images"]
        print(
            f"| {name} | {each:,.0f} | {sizes} | {points[name][0]:.1f} | {by_seed} | {fmean(accuracies):.1f} |",
            flush=True,
        )
    for plot in (name for name in rest if name.endswith(".png")):
        draw(points, plot)


if __name__ == "__main__":
    main(*sys.argv[1:])
