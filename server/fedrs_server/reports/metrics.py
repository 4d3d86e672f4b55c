"""A run's state in the text format of Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedrs_common.wire import ledger
from fedrs_proto.v1.control_pb2 import Status
from fedrs_server.fleet import Dropped
from fedrs_server.reports.view import RunView

_STATES = ("awaited", "preparing", "idle", "working", "ready", "offline", "revoked", "withdrawn")


def text(view: RunView) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Run(view))
    return generate_latest(registry)


def _family(kind: Any, name: str, about: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = kind(f"fedrs_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(list(map(str, key if isinstance(key, tuple) else [key])), value)
    metric: Metric = family
    return metric


@dataclass(eq=False)
class _Run(Collector):
    view: RunView

    def collect(self) -> Iterator[Metric]:
        view, status = self.view, self.view.status or Status()
        last = view.records[-1] if view.records else {}
        for name, about, value in (
            ("rounds_done", "Committed rounds.", status.rounds_done),
            ("rounds", "Rounds in the whole run.", status.rounds),
            ("run_over", "1 once the run has ended.", bool(status.outcome)),
            ("accuracy", "The latest score, as a fraction.", view.summary["accuracy"]),
            ("mean_iou", "The latest mean IoU, as a fraction.", view.summary.get("mean_iou")),
            ("mean_ap", "The latest mean average precision, as a fraction.", view.summary.get("mean_ap")),
            ("loss", "The training loss of the last round.", last.get("loss")),
            ("round_seconds", "How long the last round took.", last.get("seconds")),
            ("epsilon", "The privacy spent.", view.summary.get("epsilon")),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"fedrs_{name}", about, value)

        states, seen = view.states, [station for station in status.stations if station.kit_expires]
        expiries = {"coordinator": status.kit_expires} | {f"station-{s.id}": s.kit_expires for s in seen}
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        yield _family(gauge, "stations", "Stations in each state.", ["state"], {s: states[s] for s in _STATES})
        yield _family(
            gauge, "station_info", "A station's name.", ["station", "name"], {(s.id, s.name): 1 for s in seen}
        )
        yield _family(
            gauge,
            "station_silent_seconds",
            "Since its last contact.",
            ["station"],
            {s.id: s.silent_seconds for s in seen},
        )
        yield _family(gauge, "kit_expiry_timestamp_seconds", "When a kit expires.", ["party"], expiries)
        reasons = Counter(dict(view.reasons))
        yield _family(
            counter, "dropouts", "Stations dropped from a round.", ["reason"], {r: reasons[r] for r in Dropped}
        )
        for name, about in (("sent", "Bytes as sent."), ("raw", "The same bytes, uncompressed.")):
            sizes = {(ledger.label(e.station), e.direction, e.kind): getattr(e, name) for e in view.entries}
            yield _family(counter, f"{name}_bytes", about, ["station", "direction", "kind"], sizes)
