"""Seeded streams for a deployed classifier: with drift, or with labels that teach little.

Events come from families, each a cloud in feature space with its own odds for every class.
Under drift, families grow and shrink, and some change their odds for good.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

UNREPORTED = -1
_FAMILIES = 40
_FEATURES = 8
_SPREAD = 2.0
_REGIMES = 8
"""How many times in a drifting stream the families' sizes are drawn anew."""


@dataclass(frozen=True)
class Scenario:
    """How a stream drifts and how its labels arrive. Delays are shares of its length."""

    classes: int = 2
    drift: float = 0.0
    """The share of families that change their odds."""
    rarity: float = 2.5
    """How far the log-odds of the first class stand above the others', with two classes."""
    delay: float = 0.005
    first_class_delay: float | None = None
    """The delay of negatives, where it differs."""
    spread_delays: bool = False
    """Whether delays are exponential, with the stated means."""
    reported: float = 1.0
    first_class_reported: float | None = None
    """The share of negatives that are reported, where it differs."""
    noise: float = 0.0
    """The share of labels that name a wrong class."""


LITTLE_TO_GAIN = {
    "no drift": Scenario(),
    "labels a tenth of the stream late": Scenario(drift=0.1, delay=0.1),
    "one label in a hundred": Scenario(drift=0.1, reported=0.01),
    "noisy labels": Scenario(noise=0.1),
    "positives sooner": Scenario(drift=0.1, delay=0.001, first_class_delay=0.1),
    "positives sooner, delays spread": Scenario(
        drift=0.1, delay=0.005, first_class_delay=0.2, spread_delays=True
    ),
    "one negative in five reported": Scenario(drift=0.1, first_class_reported=0.2),
    "rare positives, no drift": Scenario(rarity=7.0),
}
DRIFTING = {
    "drift": Scenario(drift=0.5),
    "drift, five classes": Scenario(classes=5, drift=0.5),
    "drift, twenty classes": Scenario(classes=20, drift=0.5),
}


@dataclass(frozen=True)
class Stream:
    """A simulated stream with its labels, and a history to train on."""

    past_features: NDArray[np.float32]
    """Events from before any drift, to train on."""
    past_labels: NDArray[np.int64]
    features: NDArray[np.float32]
    scores: NDArray[np.float64]
    """[event, class]: what a perfect model of the past would say."""
    labels: NDArray[np.int64]
    """Every event's label, noise included, as a history would record it."""
    reported: NDArray[np.int64]
    """The labels that arrive, and UNREPORTED for the rest."""
    times: NDArray[np.int64]
    """In milliseconds, a second apart."""
    label_times: NDArray[np.int64]


def simulate(scenario: Scenario, events: int, seed: int) -> Stream:
    """A stream of this many events, and a past a quarter as long."""
    random = np.random.default_rng(seed)
    past = events // 4
    progress = np.concatenate([np.zeros(past), np.arange(events) / events])
    family = _families(random, progress, drifting=scenario.drift > 0)
    offsets = random.normal(size=(len(family), _FEATURES))
    features = (_SPREAD * random.normal(size=(_FAMILIES, _FEATURES))[family] + offsets).astype("f4")

    before, after = _family_odds(random, scenario), _family_odds(random, scenario)
    changes_at = np.where(
        random.random(_FAMILIES) < scenario.drift, random.random(_FAMILIES), np.inf
    )
    within_family = offsets @ random.normal(0, 0.3, (_FEATURES, scenario.classes))
    old_odds = before[family] + within_family
    changed = progress > changes_at[family]
    odds = np.where(changed[:, None], after[family] + within_family, old_odds)
    truth = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)

    wrong = (truth[past:] + random.integers(1, scenario.classes, events)) % scenario.classes
    labels = np.where(random.random(events) < scenario.noise, wrong, truth[past:])
    scores = np.exp(old_odds[past:])
    times = 1000 * np.arange(events)
    chance = _by_class(labels, scenario.reported, scenario.first_class_reported)
    delays = _by_class(labels, scenario.delay, scenario.first_class_delay)
    if scenario.spread_delays:
        delays = random.exponential(delays)
    return Stream(
        past_features=features[:past],
        past_labels=truth[:past],
        features=features[past:],
        scores=scores / scores.sum(axis=1, keepdims=True),
        labels=labels,
        reported=np.where(random.random(events) < chance, labels, UNREPORTED),
        times=times,
        label_times=times + (1000 * events * delays).astype(np.int64),
    )


def _families(
    random: np.random.Generator, progress: NDArray[np.float64], drifting: bool
) -> NDArray[np.int64]:
    log_sizes = random.normal(0, 1.0 if drifting else 0.0, (_REGIMES + 1, _FAMILIES))
    # Each regime gives way to the next gradually.
    regime = (progress * _REGIMES + random.random(len(progress))).astype(np.int64)
    return np.asarray(
        (log_sizes[regime] + random.gumbel(size=(len(progress), _FAMILIES))).argmax(axis=1)
    )


def _family_odds(random: np.random.Generator, scenario: Scenario) -> NDArray[np.float64]:
    odds = random.normal(0, 2.0 if scenario.classes == 2 else 3.0, (_FAMILIES, scenario.classes))
    if scenario.classes == 2:
        odds[:, 0] += scenario.rarity
    return odds


def _by_class(labels: NDArray[np.int64], usual: float, first: float | None) -> NDArray[np.float64]:
    return np.where(labels == 0, usual if first is None else first, usual)
