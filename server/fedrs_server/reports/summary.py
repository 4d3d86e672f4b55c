"""What a run leaves for its user: the model, the summary and a line for each round."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrs_common import storage
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.process.logs import by_reason
from fedrs_common.training import model_file
from fedrs_common.wire import ledger
from fedrs_common.wire.ledger import Entry
from fedrs_server.reports import render
from fedrs_server.reports.view import RunView
from fedrs_server.store.checkpoints import Checkpoint, Score, Tally
from fedrs_server.store.run_folder import RunFolder

if TYPE_CHECKING:
    from fedrs_server.rounds.setup import Setup

SUMMARY_FORMAT = 1


def write(
    folder: RunFolder, stage: "Setup", checkpoint: Checkpoint, outcome: str, left_out: Mapping[int, str]
) -> dict[str, Any]:
    tally, weights = checkpoint.tally, checkpoint.state.weights
    frozen = {f"backbone.{name}": array for name, array in stage.frozen.items()}
    tensors = {**frozen, **weights, **checkpoint.buffers}
    digest = model_file.write(folder.model, stage.plan.blueprint, SceneCodec.of(stage.config), tensors)
    summary = {**summarise(stage, tally, tally.booked), "outcome": outcome, "weights_sha256": digest}
    summary["left_out"] = {str(station): str(reason) for station, reason in left_out.items()}
    storage.write_json(folder.summary, SUMMARY_FORMAT, summary)
    storage.write_text(folder.report, render.run(RunView(stage.config, summary, folder.records(), tally.booked)))
    return {"format": SUMMARY_FORMAT, **summary}


def summarise(stage: "Setup", tally: Tally, entries: Sequence[Entry]) -> dict[str, Any]:
    """All of the summary that is known while the run goes on."""
    profiles = dict(sorted(tally.profiles.items()))
    train, held_out = sum(p.train_images for p in profiles.values()), sum(p.test_images for p in profiles.values())
    trained_on = sum(p.train_images for station, p in profiles.items() if station in tally.last_counted)
    scored = tally.score.images if tally.score else held_out
    if not train and tally.score is not None and stage.examiner is None:
        train, held_out = tally.score.train_images, scored
        trained_on = train if tally.score.by_contributors else 0
    return {
        "run_id": stage.plan.run_id,
        "rounds": tally.round,
        "accuracy": tally.score and tally.score.accuracy,
        "best_accuracy": tally.best_accuracy,
        "evaluated_round": tally.score and tally.score.round,
        "images": train + held_out or None,
        "train_images": trained_on or None,
        "test_images": stage.examiner.images if stage.examiner else min(held_out, scored),
        "parameters": stage.parameters,
        "frozen_parameters": sum(array.size for array in stage.frozen.values()),
        "bytes": ledger.totals(entries),
        "uncompressed_bytes": ledger.totals(entries, raw=True),
        "stations": {ledger.label(station): sums for station, sums in ledger.totals_by_station(entries).items()},
        "names": {str(station): profile.name for station, profile in profiles.items() if profile.name},
        "partition": {str(station): list(p.class_counts) for station, p in profiles.items() if p.class_counts},
        "classes": stage.config.classes,
        "confusion": tally.score and tally.score.confusion,
        **({"test_sets": test_sets(tally.score, stage.config.classes)} if tally.score and tally.score.sets else {}),
        **({"margins": tally.score.margins} if tally.score and tally.score.margins else {}),
        **tally.model_dump(include={"epsilon", "insider_epsilon", "delta", "noise_multiplier"}, exclude_none=True),
        **tally.figures,
    }


def test_sets(score: Score, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each named set's accuracy: in all, by class and by source."""
    found = {}
    for name, by_source in score.sets.items():
        whole = np.sum(list(by_source.values()), axis=0)
        found[name] = {
            "accuracy": int(whole.trace()) / max(int(whole.sum()), 1),
            "by_class": {c: int(whole[i, i]) / int(whole[i].sum()) for i, c in enumerate(classes) if whole[i].any()},
            "by_source": {s: int(np.trace(c)) / int(np.sum(c)) for s, c in by_source.items() if np.any(c)},
        }
    return found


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
    if record["dropped"]:
        facts.append(by_reason(record["dropped"]))
    return f"Round {record['round']}/{rounds}: {', '.join(facts)}"
