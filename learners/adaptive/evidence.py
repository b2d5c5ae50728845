"""What each voter's actions cost beyond the threshold's, in accounts that fade at several rates.

Where one class is reported later than another, the newest labels are mostly of the quick class.
So labels wait, in cohorts of events, until the slow class has had time to come in.
"""

import math

import numpy as np

from learners.adaptive.moves import faded
from learners.arrays import Array, Floats
from learners.compiled import step
from learners.keyed_state import Limits

HALF_LIVES = (64, 1024, 16384, 65536)
"""In labels, one for each account."""
ACCOUNTS = len(HALF_LIVES)
DUE = ACCOUNTS
"""A key's books are its accounts, the cohort of events that are old enough, then younger ones."""
COHORTS = 5

LABELS, EVENTS, WEIGHT, OWN_GAP, GAP, FIRST_VOTER = range(6)
"""The columns of books[book, label, power]. Power 0 sums terms, and power 1 their squares.

A gap is how far an event's score for the class stood above those of the events around it. GAP sums
it over all labels, and OWN_GAP over the class's own. Each voter's column sums its extra cost.
"""
COUNT, AGE, AGE_SQUARED = range(3)
"""The columns of delays[label]. Ages are in events."""
DECIDED, NEWEST_LABELLED, COUNTED = range(3)
"""The columns of `numbers`, all numbers of events."""

_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_DELAY_LABELS = 256
_MOST_WEIGHT = 50.0
MOST_EVENTS = 2.0**53
LIMITS: Limits = {
    "numbers": (0, MOST_EVENTS),
    # By column, since the running means divide by the count.
    "delays": ((0, -MOST_EVENTS, 0), (_DELAY_LABELS, MOST_EVENTS, MOST_EVENTS**2)),
    "cohort_ends": (0, np.inf),
}


def initial_state(labels: int, voters: int) -> dict[str, Array]:
    return {
        "numbers": np.zeros(3),
        "delays": np.zeros((labels, 3)),
        "books": np.zeros((ACCOUNTS + COHORTS, labels, 2, FIRST_VOTER + voters)),
        "cohort_ends": np.array([0.0] + [np.inf] * (COHORTS - 1)),
    }


@step
def add_label(
    move: Array,
    number: float,
    gaps: Array,
    votes: Array,
    costs: Floats,
    ends: Floats,
    books: Floats,
) -> None:
    label, cohort = move["label"], 0
    while cohort < COHORTS - 1 and number > ends[cohort]:
        cohort += 1
    weight = min(max(float(move["weight"]), -_MOST_WEIGHT), _MOST_WEIGHT)
    # To revise a label that has reached the accounts, fade as far as it has.
    settled = move["revision"] and cohort == 0
    for book in range(0 if settled else DUE + cohort, DUE if settled else DUE + cohort + 1):
        once = weight * math.exp(-_RATES[book] * move["age"]) if settled else weight
        twice = once * abs(once)
        books[book, label, 0, LABELS] += not move["revision"]
        books[book, label, 0, WEIGHT] += once
        books[book, label, 0, OWN_GAP] += once * gaps[label]
        books[book, label, 1, OWN_GAP] += twice * gaps[label] ** 2
        for other in range(len(costs)):
            books[book, other, 0, GAP] += once * gaps[other]
            books[book, other, 1, GAP] += twice * gaps[other] ** 2
        for voter in range(1, len(votes)):
            # Votes come back from the ledger, so they are not trusted to be actions.
            if votes[voter] != votes[0] and max(votes[voter], votes[0]) < costs.shape[1]:
                extra = costs[label, votes[voter]] - costs[label, votes[0]]
                books[book, label, 0, FIRST_VOTER + voter] += once * extra
                books[book, label, 1, FIRST_VOTER + voter] += twice * extra * extra


@step
def note_delay(number: float, numbers: Floats, delays: Floats) -> None:
    """`delays` are those of the label's class."""
    numbers[NEWEST_LABELLED] = max(numbers[NEWEST_LABELLED], number)
    age = numbers[DECIDED] - number
    delays[COUNT] = min(delays[COUNT] + 1.0, _DELAY_LABELS)
    rate = 1.0 / delays[COUNT]
    delays[AGE] += rate * (age - delays[AGE])
    delays[AGE_SQUARED] += rate * (age * age - delays[AGE_SQUARED])


@step
def waiting_time(delays: Floats) -> float:
    """How many events must follow a decision before its label counts as evidence.

    Long enough for most of the slowest class, and no time at all if the classes come alike.
    """
    soonest, latest, most = np.inf, 0.0, 0.0
    for label in range(len(delays)):
        if delays[label, COUNT] > 0.0:
            age = delays[label, AGE]
            soonest = min(soonest, age)
            if age > latest:
                deviation = math.sqrt(max(delays[label, AGE_SQUARED] - age * age, 0.0))
                latest, most = age, age + 2.0 * deviation
    return min(most, max(4.0 * (latest - soonest), 0.0))


@step
def settle(wait: float, numbers: Floats, ends: Floats, books: Floats) -> None:
    """Close the newest cohort if it is wide enough, and move those that are due to the accounts.

    A cohort holds the events numbered up to its end. That of the open one is infinite.
    """
    labels, now = books.shape[1], numbers[DECIDED]
    newest = 1
    while newest < COHORTS - 1 and ends[newest] < np.inf:
        newest += 1
    if newest < COHORTS - 1 and now - ends[newest - 1] >= wait / (COHORTS - 2):
        ends[newest] = now
    while ends[1] <= now - wait and ends[1] < np.inf:
        for cohort in range(1, newest + 1):
            ends[cohort - 1], ends[cohort] = ends[cohort], np.inf
            _carry(books, DUE + cohort, DUE + cohort - 1, 1.0)
            _empty(books, DUE + cohort)

    # Events newer than any label may be only late, so they do not count as unlabelled yet.
    counted = min(ends[0], numbers[NEWEST_LABELLED])
    books[DUE, 0, 0, EVENTS], numbers[COUNTED] = counted - numbers[COUNTED], counted
    due = 0.0
    for label in range(labels):
        due += books[DUE, label, 0, LABELS]
    for account in range(ACCOUNTS):
        _carry(books, DUE, account, math.exp(-_RATES[account] * due))
    _empty(books, DUE)


@step
def _carry(books: Floats, source: int, target: int, kept: float) -> None:
    for label in range(books.shape[1]):
        for power in range(2):
            factor = kept * kept if power else kept
            for column in range(books.shape[3]):
                before = faded(books[target, label, power, column], factor)
                books[target, label, power, column] = before + books[source, label, power, column]


@step
def _empty(books: Floats, book: int) -> None:
    for label in range(books.shape[1]):
        for power in range(2):
            for column in range(books.shape[3]):
                books[book, label, power, column] = 0.0
