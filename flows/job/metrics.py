"""The job's Prometheus metrics and its probes."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from flows.settings.setup import Setup
from flows.state.remote.bucket import Bucket
from flows.web import Reply, WebServer
from learners.engine.counts import LABEL_FATES, OTHER_COUNTS

STALE_SECONDS, STUCK_SECONDS = 60, 300
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_CAN_FALL = "labels_early_waiting"
_GAUGES = {
    "cost": "Total cost of the labelled decisions. A correction can lower it.",
    "baseline_cost": "What the baseline would have cost on the same labels.",
    "proposed_cost": "What the learner's proposals in shadow mode would have cost.",
    "proposed_baseline_cost": "What the baseline would have cost on the same labels and guards.",
    "outcomes_uncompared": "Outcomes that a total of costs leaves out, as a cost is unknown.",
    "negatives": "Events with the harmless label, by their weight.",
    "false_positives": "Those of them that were flagged, or in shadow mode would have been.",
    "decisions_waiting": "Decisions that have no label yet.",
    _CAN_FALL: "Labels that wait for their event.",
    "keys": "Keys that have a learner.",
    "event_lag": "Events not yet read.",
    "label_lag": "Labels not yet read.",
    "checkpoint_duration_seconds": "How long the last checkpoint took.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
    "chargebacks": "1 with chargeback feedback, under which the two costs do not compare.",
    "labels_withheld": "1 if some action never gets a label, so that no totals compare.",
    "shadow": "1 in shadow mode.",
    "frozen": "1 while the learner is frozen.",
    "max_fpr": "The ceiling on the false-positive rate, or 1.",
    "healthy": "1 while the partition is worked on and its broker answers.",
}


@dataclass(frozen=True)
class _Observation:
    time: float
    counts: dict[str, int]
    actions: dict[str, int]
    gauges: dict[str, float]


class JobMetrics:
    """Workers report from their threads; each report replaces a whole entry, so none locks."""

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        setup: Setup | None = None,
        bucket: Bucket | None = None,
        is_cut_off: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_cut_off` says whether the broker is known to be away."""
        self._bucket, self._is_cut_off, self._excused_at = bucket, is_cut_off, clock()
        self._worked_at: dict[int, float] = {}
        """By thread."""
        self._given_up: set[int] = set()
        self.orphans: set[int] = set()
        """Partitions that it gave up to a process which has gone."""
        self._clock, self._settings = clock, _settings_gauges(setup) if setup else {}
        self._announced: list[list[int]] = []
        self._first: dict[int, _Observation] = {}
        self._latest: dict[int, _Observation] = {}
        self._checkpoints: dict[int, tuple[float, float]] = {}
        self._reachable: dict[int, bool] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def serve(self, address: str) -> WebServer:
        routes = {
            "/metrics": lambda _: Reply(generate_latest(self._registry), _TEXT_FORMAT),
            "/health": lambda _: self._health(),
            "/live": lambda _: self._live(),
        }
        return WebServer(address, routes)

    def starting(self, partitions: Iterable[int]) -> None:
        """Each worker says once which partitions it will open. That may be none."""
        self._announced.append(list(partitions))

    def working(self, has_ended: bool = False) -> None:
        """The calling worker has made progress, if only in its start."""
        self._worked_at[threading.get_ident()] = math.inf if has_ended else self._clock()

    def excuse(self) -> None:
        """The time so far went into work that a restart would only begin again."""
        self._excused_at = self._clock()

    def given_up(self, partition: int) -> None:
        self._given_up.add(partition)
        self._latest.pop(partition, None)
        self._reachable.pop(partition, None)

    def observe(
        self,
        partition: int,
        counts: Mapping[str, int],
        actions: Mapping[str, int],
        cost: float,
        baseline_cost: float,
        waiting: int,
        keys: int,
        event_lag: int,
        label_lag: int,
        totals: Mapping[str, float] | None = None,
    ) -> None:
        """Cumulative values, and a heartbeat. The first call must precede the first batch.

        Counters are exported from that call on. Restored totals lie a little below the last
        ones scraped, which Prometheus would take for a reset followed by a huge increase.
        """
        gauges = {"cost": cost, "baseline_cost": baseline_cost, "decisions_waiting": waiting}
        gauges |= {"keys": keys, "event_lag": event_lag, "label_lag": label_lag}
        gauges |= totals or {}
        gauges[_CAN_FALL] = counts.get(_CAN_FALL, 0)
        observation = _Observation(self._clock(), dict(counts), dict(actions), gauges)
        self._first.setdefault(partition, observation)
        self._latest[partition] = observation

    def checkpointed(self, partition: int, seconds: float) -> None:
        self._checkpoints[partition] = self._clock(), seconds

    def broker_reachable(self, partition: int, reachable: bool) -> None:
        self._reachable[partition] = reachable

    def problems(self) -> dict[int, str]:
        started = self._latest.copy()
        announced = set(chain.from_iterable(self._announced.copy())) - self._given_up
        found = {
            partition: "not started" for partition in sorted(announced) if partition not in started
        }
        found |= {
            partition: f"no heartbeat for {age:.0f} s"
            for partition, latest in started.items()
            if (age := self._clock() - latest.time) > STALE_SECONDS
        }
        found |= dict.fromkeys(self.orphans, "given up, and without an owner")
        cut_off = (partition for partition, up in self._reachable.copy().items() if not up)
        return found | dict.fromkeys(cut_off, "the broker does not answer")

    def collect(self) -> Iterator[Metric]:
        labels = _counter("labels", "Labels read, by what became of them.", "fate")
        actions = _counter("actions", "Decisions, by action.", "action")
        others = {name: _counter(name, f"Count of {name}.") for name in OTHER_COUNTS}
        gauges = {
            name: GaugeMetricFamily(f"boltzflow_{name}", meaning, labels=["partition"])
            for name, meaning in _GAUGES.items()
        }
        problems = self.problems()
        for partition, latest in sorted(self._latest.copy().items()):
            first, place = self._first[partition], str(partition)
            for name in (*LABEL_FATES, *OTHER_COUNTS):
                growth = latest.counts.get(name, 0) - first.counts.get(name, 0)
                if name in others:
                    others[name].add_metric([place], growth)
                elif name != _CAN_FALL:
                    labels.add_metric([place, name.removeprefix("labels_")], growth)
            for name, count in latest.actions.items():
                actions.add_metric([place, name], count - first.actions.get(name, 0))
            finished, seconds = self._checkpoints.get(partition, (first.time, 0))
            values = dict.fromkeys(_GAUGES, 0.0) | self._settings | latest.gauges
            values |= {
                "checkpoint_duration_seconds": seconds,
                "checkpoint_age_seconds": self._clock() - finished,
                "healthy": partition not in problems,
            }
            for name, value in values.items():
                gauges[name].add_metric([place], value)
        yield from (labels, actions, *others.values(), *gauges.values())
        yield from _store_metrics(self._bucket) if self._bucket else ()

    def _live(self) -> Reply:
        """A restart cures no outage, and would only begin a long download again."""
        bucket, now = self._bucket, self._clock()
        if self._is_cut_off() or (bucket and not bucket.reachable):
            self._excused_at = now
        excused = max(self._excused_at, bucket.fetched_at if bucket else -math.inf)
        since = max(min(self._worked_at.copy().values(), default=excused), excused)
        live = now - since <= STUCK_SECONDS
        return Reply(msgspec.json.encode({"live": live}), "application/json", 200 if live else 503)

    def _health(self) -> Reply:
        # Asked first, so that an announcement in between cannot pass for a start.
        begun = bool(self._announced or self._latest)
        problems = self.problems()
        healthy = begun and not problems
        body = {"healthy": healthy, "partitions": sorted(self._latest), "problems": problems}
        return Reply(msgspec.json.encode(body), "application/json", 200 if healthy else 503)


def _store_metrics(bucket: Bucket) -> Iterator[Metric]:
    meaning = "1 while the object store answers."
    yield GaugeMetricFamily("boltzflow_store_reachable", meaning, bucket.reachable)
    for name, meaning, label, counts in (
        ("requests", "Requests to the object store, retries included.", "kind", bucket.requests),
        ("bytes", "Bytes sent to the object store, and received.", "direction", bucket.bytes),
    ):
        family = CounterMetricFamily(f"boltzflow_store_{name}", meaning, labels=[label])
        for value, count in counts.items():
            family.add_metric([value], count)
        yield family


def _settings_gauges(setup: Setup) -> dict[str, float]:
    guards, sampling = setup.settings.guards, setup.engine.sampling
    return {
        "chargebacks": setup.settings.feedback.kind == "chargeback",
        "labels_withheld": not (sampling.share or sampling.labelled_actions.all()),
        "shadow": guards.shadow,
        "frozen": guards.freeze,
        "max_fpr": guards.max_fpr or 1,
    }


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"boltzflow_{name}", meaning, labels=["partition", *labels])
