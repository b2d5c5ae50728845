"""What each voter's actions cost, beyond the static threshold's, on a fair sample of events.

Labels as they arrive need not be a fair sample, and two things are done about it.

- Where one class is reported later than another, evidence waits in cohorts of events until the
  slow class has had time to come in.
- In a fair sample, scores are on average those of the events around them. When they are not, the
  over-reported class is weighted down until they are, which gives a second set of costs. The cause
  may instead be that labels follow the scores, so a voter is held to the worse of the two.
"""

import math

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.compiled import compiled

HALF_LIVES = (64, 1024, 16384, 65536)
"""In labels, one for each account. The last account judges the mixers of the others."""
COHORTS = 6
DUE = 0
"""The cohort of events that are already old enough. It is followed by the others, oldest first."""

LABELS, OWN_GAP, GAP, GAP_SQUARED, FIRST_VOTER = range(5)
"""The columns of a class in a cohort or an account. Each voter has two: cost and squared cost."""
COUNT, AGE, AGE_SQUARED = range(3)
"""The columns of a class in `delays`, where ages are in events."""
EVENTS, NEWEST_LABELLED, WEIGHT, OTHERS_EXPECTED = range(4)
"""The columns of `tally`."""

_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_DELAY_LABELS = 256
_MOST_WEIGHT = 50.0
_CHANCE = 2.0
"""A gap in the scores within this many standard errors is put down to chance."""


def initial_state(labels: int, voters: int) -> dict[str, Array]:
    record = (labels, FIRST_VOTER + 2 * voters)
    return {
        "tally": np.zeros(4),
        "delays": np.zeros((labels, 3)),
        "cohorts": np.zeros((COHORTS, *record)),
        "cohort_ends": np.array([0.0, *[np.inf] * (COHORTS - 1)]),
        "accounts": np.zeros((len(HALF_LIVES), *record)),
    }


@compiled
def add_label(
    move: Array,
    number: float,
    surprise: Array,
    votes: Array,
    costs: Floats,
    ends: Floats,
    cohorts: Floats,
    accounts: Floats,
) -> None:
    row, slot, label = move["row"], move["slot"], move["label"]
    cohort = DUE
    while number > ends[slot, cohort]:
        cohort += 1
    weight = min(max(move["weight"], -_MOST_WEIGHT), _MOST_WEIGHT)
    # A revision of a label that has reached the accounts must fade as far as that label has.
    faded = move["revision"] and cohort == DUE
    book = accounts if faded else cohorts
    for page in range(len(_RATES)) if faded else range(cohort, cohort + 1):
        kept = math.exp(-_RATES[page] * move["age"]) if faded else 1.0
        linear, squared = kept * weight, kept * kept * weight * abs(weight)
        book[slot, page, label, LABELS] += not move["revision"]
        book[slot, page, label, OWN_GAP] += linear * surprise[row, label]
        for other in range(len(costs)):
            book[slot, page, other, GAP] += linear * surprise[row, other]
            book[slot, page, other, GAP_SQUARED] += squared * surprise[row, other] ** 2
        for voter in range(1, votes.shape[1]):
            if votes[row, voter] != votes[row, 0]:
                extra = costs[label, votes[row, voter]] - costs[label, votes[row, 0]]
                book[slot, page, label, FIRST_VOTER + 2 * voter] += linear * extra
                book[slot, page, label, FIRST_VOTER + 2 * voter + 1] += squared * extra * extra


@compiled
def note_delay(move: Array, number: float, score: float, tally: Floats, delays: Floats) -> None:
    slot, label = move["slot"], move["label"]
    tally[slot, NEWEST_LABELLED] = max(tally[slot, NEWEST_LABELLED], number)
    tally[slot, WEIGHT] += move["weight"]
    tally[slot, OTHERS_EXPECTED] += move["weight"] * (1.0 - score)
    age = tally[slot, EVENTS] - number
    delays[slot, label, COUNT] += 1.0
    rate = 1.0 / min(delays[slot, label, COUNT], _DELAY_LABELS)
    delays[slot, label, AGE] += rate * (age - delays[slot, label, AGE])
    delays[slot, label, AGE_SQUARED] += rate * (age * age - delays[slot, label, AGE_SQUARED])


@compiled
def waiting_time(tally: Floats, delays: Floats) -> float:
    """How many events must follow a decision before its label counts as evidence."""
    classes, soonest, latest, nearly_all = 0, np.inf, 0.0, 0.0
    for label in range(len(delays)):
        if delays[label, COUNT] > 0.0:
            age = delays[label, AGE]
            classes, soonest = classes + 1, min(soonest, age)
            if age > latest:
                deviation = math.sqrt(max(delays[label, AGE_SQUARED] - age * age, 0.0))
                latest, nearly_all = age, age + 2.0 * deviation
    if classes > 1:
        return min(nearly_all, 4.0 * (latest - soonest))
    # One class alone is believed only if too few labels are missing to hide the others.
    missing = tally[NEWEST_LABELLED] - tally[WEIGHT]
    return tally[EVENTS] if missing > 0.5 * tally[OTHERS_EXPECTED] else 0.0


@compiled
def release(events: float, wait: float, ends: Floats, cohorts: Floats, accounts: Floats) -> None:
    """Close the newest cohort if it is wide enough, and move those that are due to the accounts.

    A cohort holds the events numbered up to its end. That of the open one is infinite.
    """
    _, labels, columns = cohorts.shape
    newest = 1
    while ends[newest] < np.inf:
        newest += 1
    if newest < COHORTS - 1 and events - ends[newest - 1] >= wait / (COHORTS - 2):
        ends[newest] = events
    while ends[1] <= events - wait:
        for cohort in range(1, COHORTS):
            ends[cohort - 1], ends[cohort] = ends[cohort], np.inf
            if cohort > newest:
                continue
            for label in range(labels):
                for column in range(columns):
                    cohorts[cohort - 1, label, column] += cohorts[cohort, label, column]
                    cohorts[cohort, label, column] = 0.0

    count = 0.0
    for label in range(labels):
        count += cohorts[DUE, label, LABELS]
    for account in range(len(_RATES)):
        kept = math.exp(-_RATES[account] * count)
        for label in range(labels):
            for column in range(columns):
                squared = column >= GAP_SQUARED and column % 2 == GAP_SQUARED % 2
                accounts[account, label, column] *= kept * kept if squared else kept
                accounts[account, label, column] += cohorts[DUE, label, column]
    for label in range(labels):
        for column in range(columns):
            cohorts[DUE, label, column] = 0.0


@compiled
def read_account(account: Floats, energy: Floats, variance: Floats) -> None:
    """Each voter's discounted cost beyond the threshold's, and the variance of that sum."""
    labels, voters = len(account), len(energy)
    for voter in range(voters):
        energy[voter] = variance[voter] = 0.0
    for label in range(labels):
        gap, own = account[label, GAP], account[label, OWN_GAP]
        chance = _CHANCE**2 * max(account[label, GAP_SQUARED], 0.0)
        if gap > 0.0 and own > 0.0 and gap * gap > chance:
            excess = min((gap - chance / gap) / own, 1.0)
            for voter in range(voters):
                energy[voter] -= excess * account[label, FIRST_VOTER + 2 * voter]
    for voter in range(voters):
        energy[voter] = max(energy[voter], 0.0)
        for label in range(labels):
            energy[voter] += account[label, FIRST_VOTER + 2 * voter]
            variance[voter] += max(account[label, FIRST_VOTER + 2 * voter + 1], 0.0)
