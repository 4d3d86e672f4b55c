"""What `fedrs demo`, `run` and `simulate` show while they work, and at the end."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedrs_common.config import Config
from fedrs_common.dataset.resolve import is_synthetic
from fedrs_common.imagery.reader import Reader
from fedrs_common.process import run_warnings
from fedrs_common.process.logs import by_reason, printable
from fedrs_common.tasks.intervals import Interval
from fedrs_proto.v1.control_pb2 import Status
from fedrs_server.reports.summary import describe_best, describe_round

_PLAIN_STATUS_EVERY_S = 15.0


class Display:
    """A live bar on a terminal. In a pipe or a log, a line now and then."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task("starting", total=config.last_round)
        self._said_dashboard = False
        self._said_at = time.monotonic()

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def note(self, text: str) -> None:
        self._console.print(printable(text))
        self._said_at = time.monotonic()

    def warn(self, warnings: Iterable[str]) -> None:
        """Show those of a run's warnings that the terminal has not had."""
        for warning in run_warnings.unsaid(warnings):
            self.note(f"Warning: {warning}")

    def introduce(self, how: str) -> None:
        config, ratio = self._config, self._config.patches.mask_ratio
        images = "synthetic sample scenes" if is_synthetic(config) else config.data.path
        masked = f"{ratio:.0%} of each image masked" if ratio else "whole images"
        self.note(f"{config.stations.count} stations {how}: {config.model.name}, {config.training.algorithm}, {masked}")
        if config.privacy.secure_aggregation:
            self.note("Secure aggregation is on: the coordinator can open only sums")
        self.note(f"Images: {images}, in {len(config.classes)} classes, dealt by {config.stations.partition}")

    def activity(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text))
        if not self._console.is_terminal and time.monotonic() - self._said_at > _PLAIN_STATUS_EVERY_S:
            self.note(f"... {text}")

    def status(self, status: Status) -> None:
        if status.dashboard and not self._said_dashboard:
            self._said_dashboard = True
            self.note(f"Dashboard: {status.dashboard}")
        states = Counter(station.state for station in status.stations)
        busy = next((station for station in status.stations if station.state == "preparing" and station.activity), None)
        if busy is None:
            self.activity(status.activity)
        else:
            self.activity(f"{states['preparing']} stations preparing; station {busy.id} is {busy.activity}")

    def round(self, record: Mapping[str, Any]) -> None:
        self._bar.update(self._task, completed=record["round"])
        self.note(describe_round(record, self._config.last_round))

    def conclude(self, summary: Mapping[str, Any], out: Path) -> None:
        sent, raw = summary["bytes"], summary["uncompressed_bytes"]
        self.note("")
        if summary["outcome"] != "finished":
            self.note(f"The run was {summary['outcome']} after round {summary['rounds']}.")
        if summary["accuracy"] is not None:
            self._note_figures(summary)
            if summary.get("balanced_accuracy") is not None:
                self.note(f"Balanced  {summary['balanced_accuracy']:.1%}, with each class counting the same")
            if len(summary.get("station_accuracy", ())) > 1:
                mean, worst = summary["mean_station_accuracy"], summary["worst_station_accuracy"]
                self.note(
                    f"Stations  {mean:.1%} on average, and {worst:.1%} at station {summary['worst_station']}, the worst"
                )
        if sent["patches"] and summary["images"]:
            reader = Reader.of(self._config)
            whole = summary["images"] * reader.size**2 * reader.band_count * reader.dtype.itemsize
            each = decimal(sent["patches"] // summary["images"])
            saved = _saved(sent["patches"], whole if self._config.patches.mask_ratio else raw["patches"])
            self.note(f"Imagery   {decimal(sent['patches'])} sent, {each} a scene; {saved} of raw pixels")
        both, both_raw = sent["up"] + sent["down"], raw["up"] + raw["down"]
        self.note(
            f"Training  {decimal(sent['up'])} up, {decimal(sent['down'])} down; {_saved(both, both_raw)} uncompressed"
        )
        if "epsilon" in summary:
            unit = self._config.privacy_unit
            self.note(f"Privacy   epsilon {summary['epsilon']:.3g} at delta {summary['delta']:g}, for each {unit}")
        if summary.get("count_noise"):
            self.note("          The stations' counts and scores have noise too, and the interval allows for it")
        if "insider_epsilon" in summary:
            self.note(f"          epsilon {summary['insider_epsilon']:.3g} against a station, which sees its cohorts")
        if summary.get("left_out"):
            self.note(f"Not in the model: {by_reason(summary['left_out'])}")
        for name, found in summary.get("test_sets", {}).items():
            sources = ", ".join(f"{source} {accuracy:.1%}" for source, accuracy in found["by_source"].items())
            self.note(f"{name:<10}{found['accuracy']:.1%}: {sources}")
        self.note(f"Report    {out / 'report.html'}")
        self.note(f"Model     {out / 'model.safetensors'}")
        if summary.get("personal"):
            self.note("          is what the stations share. For one's own, give predict or evaluate --station ID")
        if best := describe_best(summary):
            self.note(f"Best      {best}")
        self.warn(summary["warnings"])

    def _note_figures(self, summary: Mapping[str, Any]) -> None:
        task, interval = self._config.scored_task, Interval.of(summary)
        kind = "synthetic test scenes" if is_synthetic(self._config) else "test images"
        self.note(f"Accuracy  {summary['accuracy']:.1%} on {summary['test_images']} {kind}")
        for key, name in task.figures.items():
            if key != "accuracy":
                self.note(f"          {summary[key]:.1%} {name}")
            if interval and key == task.headline[0]:
                self.note(f"          95% interval of the {name}: {interval}")
        if untested := [score.name for score in task.class_scores(summary) if not score.images]:
            self.note(f"Untested  {', '.join(untested)}: no test {task.unit}, and so in no mean")


def _saved(sent: int, baseline: int) -> str:
    return f"{max(0.0, 1 - sent / max(baseline, 1)):.1%} saved against {decimal(baseline)}"
