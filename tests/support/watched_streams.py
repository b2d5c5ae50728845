"""Seeded streams of a job's decisions and outcomes, and a monitor that looks at them all along."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

import boltzflow
from flows.messages import Decision, Offsets, Outcome, Versions
from flows.monitor.attention.alerts import UNTESTED
from flows.monitor.attention.overview import attention
from flows.monitor.tally import Tally
from flows.settings.names import Naming
from tests.support.job_outputs import NOON

HOUR, DAY = 3_600_000, 86_400_000
ACTIONS = np.array(["allow", "block"], object)
_CHANCES, _OFFSETS = {"allow": 0.5, "block": 0.5}, Offsets(0, 0, 0)
_VERSIONS = Versions("m1", "s1", "j1"), Versions("m2", "s1", "j1")


@dataclass
class Stream:
    """Columns by event, which a test may change. Key 0 is the busiest."""

    times: np.ndarray
    keys: np.ndarray
    positive: np.ndarray
    margins: np.ndarray
    """The score's log-odds. The baseline blocks above 0."""
    blocked: np.ndarray
    stakes: np.ndarray
    """The cost of a miss. A false positive costs 1."""
    label_times: np.ndarray
    """Infinite where none comes."""
    chances: np.ndarray
    swapped: np.ndarray
    shadow: bool = False
    bandit: bool = False

    def at(self, share):
        return int(self.times[0] + share * (self.times[-1] - self.times[0]))

    def rows(self, start, end=np.inf, key=None):
        chosen = (self.times >= start) & (self.times < end)
        return chosen if key is None else chosen & (self.keys == key)

    def shift(self, rows, by=3):
        self.margins[rows] += by
        self.blocked[rows] = self.margins[rows] > 0

    def flip(self, rows):
        self.positive[rows] ^= True

    def block(self, rows, share=1.0):
        self.blocked |= rows & (np.random.default_rng(0).random(len(rows)) < share)

    def allow(self, rows):
        self.blocked[rows] = False

    def silence(self, rows):
        self.label_times[rows] = np.inf

    def audit(self, share, of_blocks=1.0):
        """This share of the allowed events gets a label."""
        self.chances = np.where(self.blocked, of_blocks, 1.0 * share)
        self.label_times[np.random.default_rng(1).random(len(self.keys)) >= self.chances] = np.inf

    def decisions(self, rows):
        baseline = ACTIONS[1 * (self.margins[rows] > 0)]
        own = ACTIONS[1 * self.blocked[rows]]
        columns = (
            self.keys[rows].tolist(),
            self.times[rows].tolist(),
            (1 / (1 + np.exp(-self.margins[rows]))).tolist(),
            self.chances[rows].tolist(),
            self.swapped[rows].tolist(),
        )
        return [
            Decision(
                *(1, "", f"k{key}", time, base if self.shadow else action, _CHANCES, [score]),
                *(base, "", _VERSIONS[swapped], _OFFSETS),
                proposed=action if self.shadow else None,
                label_chance=chance,
            )
            for key, time, score, chance, swapped, action, base in zip(
                *columns, own, baseline, strict=True
            )
        ]

    def outcomes(self, rows, first):
        positive, baseline = self.positive[rows], self.margins[rows] > 0
        acted = baseline if self.shadow else self.blocked[rows]
        nothing = np.full(len(rows), None)

        def cost(blocked):
            return np.where(positive, self.stakes[rows] * ~blocked, 1.0 * blocked)

        # A bandit's cost shows the label only where it is not 0.
        hidden = self.bandit & (cost(acted) == 0)
        columns = {
            "id": rows.astype(str),
            "key": np.char.add("k", self.keys[rows].astype(str)),
            "time": self.times[rows],
            "label_time": self.label_times[rows].astype(np.int64),
            "sequence": first + np.arange(len(rows)),
            "label": np.where(hidden, None, np.where(positive, "1", "0")),
            "action": ACTIONS[1 * acted],
            "cost": cost(acted),
            "baseline": ACTIONS[1 * baseline],
            "baseline_cost": np.where(hidden & (acted != baseline), None, cost(baseline)),
            "weight": 1 / self.chances[rows],
            "proposed": ACTIONS[1 * self.blocked[rows]] if self.shadow else nothing,
            "proposed_cost": cost(self.blocked[rows]) if self.shadow else nothing,
        }
        return [
            Outcome(1, *row[:4], 0, "j1", row[4], "labelled", *row[5:7], _CHANCES, [], *row[7:])
            for row in zip(*(each.tolist() for each in columns.values()), strict=True)
        ]


FAULTS = {
    "blocks everything": Stream.block,
    "blocks a tenth more": partial(Stream.block, share=0.1),
    "blocks nothing": Stream.allow,
    "labels flip": Stream.flip,
    "labels stop": Stream.silence,
    "scores shift": Stream.shift,
}


def steady(seed=0, keys=3, events=6000, span=2 * DAY, delay=60_000, money=False, cycle=False):
    """Keys of Zipf sizes, each with its own share of positives, about 8%.

    With a `cycle`, traffic falls to a fifth at night, and the odds of a positive rise fourfold.
    """
    random = np.random.default_rng(seed)
    times = np.sort(random.integers(0, span, events * 5 // 3 if cycle else events))
    night = np.cos(2 * np.pi * times / DAY) * cycle
    kept = random.random(len(times)) < (0.6 - 0.4 * night if cycle else 1)
    times, night, events = NOON + times[kept], night[kept], int(kept.sum())
    sizes = 1 / np.arange(1, keys + 1)
    key = random.choice(keys, events, p=sizes / sizes.sum())
    prior = random.normal(-2.6, 0.5, keys)[key] + np.log(2) * night
    positive = random.random(events) < 1 / (1 + np.exp(-prior))
    margins = prior + np.where(positive, 3.0, -3.0) + random.normal(0, 6**0.5, events)
    # The learner knows a little more than the score.
    better = margins + np.where(positive, 0.5, -0.5) + random.normal(0, 1, events)
    return Stream(
        times,
        key,
        positive,
        margins,
        better > 0,
        random.lognormal(0, 1.5, events) if money else np.ones(events),
        times + np.ceil(random.exponential(delay, events)),
        np.ones(events),
        np.zeros(events, bool),
    )


def decided_by_engine(stream):
    """With the default learner's own actions, as it learns from the stream's labels."""
    table = {
        "id": np.arange(len(stream.keys)),
        "key": stream.keys,
        "time": stream.times.astype("datetime64[ms]"),
        "scores": list(1 / (1 + np.exp(-stream.margins[:, None]))),
        "label": 1 * stream.positive,
        "label_time": stream.label_times.astype(np.int64).astype("datetime64[ms]"),
    }
    return from_backtest(boltzflow.backtest(pa.table(table)).decisions)


def from_backtest(decisions):
    """Of two labels and equal costs, so that the baseline blocks above a mean score of a half."""
    columns = {name: decisions[name].to_numpy() for name in decisions.column_names}
    score = np.stack(columns["scores"]).mean(axis=1).clip(1e-9, 1 - 1e-9)
    ones = np.ones(len(score))
    return Stream(
        columns["time"].astype(np.int64),
        np.unique(columns["key"], return_inverse=True)[1],
        columns["label"] == "1",
        np.log(score / (1 - score)),
        columns["action"] == "block",
        ones,
        columns["label_time"].astype(np.int64).astype(float),
        ones,
        ones < 0,
    )


def new_tally(chargebacks=None, labels=("0", "1")):
    return Tally(Naming(labels), chargebacks)


def look(tally, limits=None):
    """Long after the messages were written."""
    return attention(tally, limits, DAY)


def beyond_chance(found):
    """The concerns that have more behind them than a Prometheus alert's rule."""
    return [each for each in found.top if not each.detail.partition(". ")[2].startswith(UNTESTED)]


def feed(tally, decisions, outcomes):
    tally.add_decisions(decisions, np.zeros(len(decisions), np.int64), 0)
    tally.add_outcomes(0, outcomes)


def watch(stream, times, limits=None, tally=None):
    """What the monitor names at each of these times."""
    tally, order = tally or new_tally(), np.argsort(stream.label_times, kind="stable")
    label_times, events, labels = stream.label_times[order], 0, 0
    for time in times:
        until, labelled = (np.searchsorted(each, time + 1) for each in (stream.times, label_times))
        outcomes = stream.outcomes(order[labels:labelled], int(labels))
        feed(tally, stream.decisions(slice(events, until)), outcomes)
        events, labels = until, labelled
        yield look(tally, limits)


def at_end(stream, limits=None, tally=None):
    return next(watch(stream, [stream.times[-1]], limits, tally))
