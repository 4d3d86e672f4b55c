"""What a run leaves for its user: the model, the summary and a line for each round."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fedrs_common import storage
from fedrs_common.imagery.patches import Masking
from fedrs_common.logs import ids
from fedrs_common.models import model_file
from fedrs_common.wire import ledger
from fedrs_server.checkpoints import Checkpoint
from fedrs_server.run_folder import RunFolder

if TYPE_CHECKING:
    from fedrs_server.stage import Stage

SUMMARY_FORMAT = 1


def write(folder: RunFolder, stage: "Stage", checkpoint: Checkpoint, outcome: str) -> dict[str, Any]:
    tally, weights = checkpoint.tally, checkpoint.state.weights
    frozen = {f"backbone.{name}": array for name, array in stage.frozen.items()}
    tensors = {**frozen, **weights, **checkpoint.buffers}
    digest = model_file.write(folder.model, stage.plan.blueprint, Masking.of(stage.config), tensors)
    train, held_out = (sum(images[side] for images in tally.images.values()) for side in (0, 1))
    if not tally.images and tally.score is not None and not stage.test_images:
        train, held_out = tally.score.train_images, sum(map(sum, tally.score.confusion))
    summary = {
        "outcome": outcome,
        "rounds": tally.round,
        "accuracy": tally.score and tally.score.accuracy,
        "best_accuracy": tally.best_accuracy,
        "evaluated_round": tally.score and tally.score.round,
        "images": train + held_out or None,
        "train_images": train or None,
        "test_images": stage.test_images or held_out,
        "parameters": sum(array.size for array in weights.values()),
        "frozen_parameters": sum(array.size for array in frozen.values()),
        "weights_sha256": digest,
        "bytes": ledger.totals(tally.booked),
        "uncompressed_bytes": ledger.totals(tally.booked, raw=True),
        "stations": {ledger.label(station): sums for station, sums in ledger.totals_by_station(tally.booked).items()},
        "classes": stage.config.classes,
        "confusion": tally.score and tally.score.confusion,
        **tally.model_dump(include={"epsilon", "delta", "noise_multiplier"}, exclude_none=True),
    }
    storage.write_json(folder.summary, SUMMARY_FORMAT, summary)
    return {"format": SUMMARY_FORMAT, **summary}


def describe_round(record: Mapping[str, Any], rounds: int) -> str:
    facts = [f"accuracy {record['accuracy']:.1%}"] if record["accuracy"] is not None else []
    if record["loss"] is not None:
        facts.append(f"loss {record['loss']:.3f}")
    if "epsilon" in record:
        facts.append(f"epsilon {record['epsilon']:.3g}")
    else:
        facts.append(f"{len(record['aggregated'])} of {len(record['cohort'])} updates")
    if record.get("bounded"):
        facts.append(f"{record['bounded']} bounded")
    if record.get("clipped"):
        facts.append(f"{record['clipped']:.3%} of values clipped")
    facts.append(f"{record['seconds']:.1f} s")
    for reason in sorted(set(record["dropped"].values())):
        facts.append(f"{reason}: {ids(int(station) for station, why in record['dropped'].items() if why == reason)}")
    return f"Round {record['round']}/{rounds}: {', '.join(facts)}"
