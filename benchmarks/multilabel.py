"""UC Merced's 17 labels under the preset accurate, with the stations' summed scores beside scikit-learn's.

Usage: python -m benchmarks.multilabel TABLE WORK [SEED ...]

TABLE has a column for each label, and lies in or above the folder of the scenes.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import fedrs
from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.imagery import partition


def main(table, work, *seeds):
    print("| Seed | Mean average precision, % | By scikit-learn, from the saved model | F1, % |")
    for seed in map(int, seeds or [0]):
        settings = ["data.task=multilabel", "stations.partition=iid", "algorithm.balance=0", f"seed={seed}"]
        config, out = resolved(assemble(preset="accurate", data=table, assignments=settings)), Path(work, str(seed))
        summary, model = simulator.run(config, out, features_in=Path(work, "features")), fedrs.load_model(out)
        held_out = [item for share in partition.deal(config) for item in share.held_out]
        pixels, labels = zip(*(item.example(model.scene_codec.reader, model.classes) for item in held_out), strict=True)
        logits = np.concatenate([model.logits([model.prepare(one)]) for one in pixels])
        theirs = average_precision_score(np.stack(labels), logits)
        print(
            f"| {seed} | {100 * summary['mean_ap']:.2f} | {100 * theirs:.2f} | {100 * summary['f1']:.1f} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
