"""Which of a key's labels the shared model may learn from.

A label's disagreement is the chance that the models gave to any other label. No label can move
the models, so it is a yardstick that cannot be poisoned. A key that disagrees far more than the
others has only a part of its labels shared. Its earlier labels set that part, never the label at
hand, so those that are shared stay a fair sample.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.updates import UPDATE
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL, Feedback
from learners.compiled import inlined, stage, step

SHARED, JUDGED, OWN = 1, 2, 4
"""Who takes an update: the shared model, the mixture of the keys' corrections, and the key's own
learner. Shifted by REVISES, each says that the update revises what that one has learned."""
REVISES, ALONE = 3, 64
"""ALONE marks an event of the only key that has had labels."""
NO_PLACE = -1

NOTE = np.dtype(
    [
        ("roles", np.int64),
        ("place", np.int64),  # Of the key's own learner.
        ("own_age", np.float64),
        ("disagreement", np.float64),
        ("mass", np.float64),  # Its weight in the usual disagreement.
        ("delay", np.int64),
    ]
)
"""What goes with each update."""

LABELS, USUAL, _MASS = range(3)
"""The columns of the totals over all keys."""
_RECENT, _STAMP, _MEAN, _LONG_MEAN, _CREDIT, _JUDGING_CREDIT, _WITHHELD = range(1, 8)
INHERITED, NEXT_TRIAL, GRANTED, TAUGHT = range(8, 12)
"""With LABELS, the columns of a key's standing."""

_SHARE_RATE = math.log(2) / 4096
_USUAL_LABELS, _KEY_LABELS, _LONG_LABELS, _PRIOR_LABELS = 256.0, 32.0, 128.0, 4.0
_TOLERATED = 3.0
"""How many times the usual odds of disagreeing a key may have. Less where it has many of the
labels, and where the models are so weak that even flipped labels do not stand out by much."""
_CONTRARY_MARGIN, _CONTRARY_NOISE = 0.05, 0.5
_LEAST_MASS = 1 / 16
_SPELL = 48.0
"""So many withheld labels are a bad spell, from which the corrections' mixture should learn."""
_SPELL_KEPT = 1 - 1 / 512
_MARK_BITS = 16.0
_LARGE_SHARE, BUSY_SHARE, _BUSY_LABELS, FIRST_TRIAL = 1 / 4, 1 / 128, 16, 256


class Keys(NamedTuple):
    """The state that planning reads and changes, and which keys may get their own learner."""

    standing: Floats
    places: Array
    totals: Floats
    learned: float
    """The shared model's clock."""
    has_room: bool
    has_place: bool
    """For a busy key. One with _LARGE_SHARE needs only room."""
    has_trial: bool


class Decided(NamedTuple):
    """By row, what is known of the decision."""

    slot: Ints
    time: Ints
    scores: Floats
    marks: Floats
    """`Rows.learned_at`: the shared clock at its label, with the label's roles as the fraction. A
    whole number is the key's own clock, from before it shared."""
    is_shared: Bools
    """The shared model made a forecast for it."""


def initial_totals() -> Floats:
    return np.zeros(3)


def initial_standing() -> Floats:
    standing = np.zeros(TAUGHT + 1)
    standing[NEXT_TRIAL] = FIRST_TRIAL
    return standing


def plan(
    steps: Ints, feedback: Feedback, rows: Decided, keys: Keys
) -> tuple[Array, Array, int, int]:
    """The updates and their notes, up to a label whose key is due to get its own learner.

    Also returns how many steps that is, and that key's slot or -1.
    """
    size = len(steps) + int(np.count_nonzero(feedback.previous >= 0))
    updates, notes = np.zeros(size, UPDATE), np.zeros(size, NOTE)
    count, taken, due = _plan(steps, feedback, rows, keys, updates, notes)
    return updates[:count], notes[:count], taken, due


def select(updates: Array, notes: Array, role: int, clocks: Floats) -> tuple[Array, Ints]:
    """The updates for one role, on its own clocks, and their places among all."""
    chosen, places = np.empty(len(updates), UPDATE), np.empty(len(updates), np.int64)
    count = _select(updates, notes, role, clocks, chosen, places)
    return chosen[:count], places[:count]


@step
def share_of(standing: Floats, totals: Floats) -> float:
    """The key's part of all recent labels."""
    recent = standing[_RECENT] * math.exp(_SHARE_RATE * min(standing[_STAMP] - totals[LABELS], 0.0))
    of_all = math.expm1(-_SHARE_RATE * totals[LABELS]) / math.expm1(-_SHARE_RATE)
    return min(float(recent / max(of_all, 1.0)), 1.0)


@step
def is_alone(standing: Floats, totals: Floats) -> bool:
    return bool(standing[LABELS] >= totals[LABELS])


@step
def trust_in(standing: Floats, totals: Floats) -> float:
    """The part of the key's next labels that is shared."""
    if is_alone(standing, totals):
        return 1.0
    usual, seen = totals[USUAL], min(standing[LABELS], _KEY_LABELS)
    # Under weak models a contrary key stands out by little, but it does worse than a coin.
    excess = max(standing[_LONG_MEAN] - max(usual + _CONTRARY_MARGIN, 0.5), 0.0)
    errors = excess * math.sqrt(min(standing[LABELS], _LONG_LABELS)) / _CONTRARY_NOISE
    trust = float(1.0 / (1.0 + errors**4))
    # One label that the models did not foresee proves nothing.
    own = (seen * standing[_MEAN] + _PRIOR_LABELS * usual - 1.0) / (seen + _PRIOR_LABELS)
    if own <= usual:
        return trust
    tolerated = _TOLERATED ** ((1.0 - usual) ** 2 * (1.0 - share_of(standing, totals) / 2))
    return min(float(tolerated * usual * (1.0 - own) / (own * (1.0 - usual))) ** 3, trust)


@stage
def count_labels(notes: Array, totals: Floats) -> None:
    """Add to the totals what `plan` added to another partition's."""
    for note in notes:
        _count(note, totals)


@inlined
def _count(note: Array, totals: Floats) -> None:
    if note["mass"] > 0.0:
        totals[LABELS] += 1.0
        totals[_MASS] = min(totals[_MASS] + note["mass"], _USUAL_LABELS)
        totals[USUAL] += note["mass"] / totals[_MASS] * (note["disagreement"] - totals[USUAL])


@stage
def _plan(
    steps: Ints,
    feedback: Feedback,
    rows: Decided,
    keys: Keys,
    updates: Array,
    notes: Array,
) -> tuple[int, int, int]:
    count, learned = 0, keys.learned
    for taken, at in enumerate(steps):
        row = at if at >= 0 else feedback.row[~at]
        slot = -1 if at < 0 and feedback.orphaned[~at] else rows.slot[row]
        standing, place = keys.standing[max(slot, 0)], keys.places[slot] if slot >= 0 else NO_PLACE
        own = OWN * (place != NO_PLACE)
        if at >= 0:
            roles = SHARED | JUDGED | own | ALONE * is_alone(standing, keys.totals)
            _start(updates[count], notes[count], row, slot, NO_LABEL, roles, place, keys.totals)
            count += 1
            continue
        corrected = slot if rows.is_shared[row] else -1
        label, weight, mark = feedback.label[~at], feedback.weight[~at], rows.marks[row]
        before, age, own_age = 0, max(learned - math.floor(mark), 0.0), 0.0
        if feedback.previous[~at] >= 0 and mark > 0.0:
            before = int(mark % 1.0 * _MARK_BITS) & (SHARED | JUDGED | own)
            if mark % 1.0 == 0.0:
                before, own_age = own, max(standing[INHERITED] + standing[LABELS] - mark, 0.0)
            elif mark < standing[GRANTED]:
                before &= ~OWN
            else:
                own_age = age * share_of(standing, keys.totals)
            update, roles = updates[count], before | before << REVISES
            _start(
                update,
                notes[count],
                row,
                corrected,
                feedback.previous[~at],
                roles,
                place,
                keys.totals,
            )
            update["weight"], update["revision"], update["age"] = -weight, True, age
            notes[count]["own_age"] = own_age
            count += 1
        if label < 0:
            continue
        update, note, roles = updates[count], notes[count], own
        note["disagreement"] = _disagreement(rows.scores[row], label)
        note["delay"] = feedback.time[~at] - rows.time[row]
        if slot < 0:
            roles, note["mass"] = SHARED * rows.is_shared[row], 1.0
        elif rows.is_shared[row]:
            roles |= _admit(standing, keys.totals, note)
        _count(note, keys.totals)
        learned += (roles & ~before & SHARED) > 0
        since = math.floor(mark) if roles & before & SHARED else learned
        rows.marks[row] = since + (roles + _MARK_BITS / 2) / _MARK_BITS
        _start(
            update,
            note,
            row,
            corrected,
            label,
            roles | (roles & before) << REVISES,
            place,
            keys.totals,
        )
        update["weight"], update["age"], note["own_age"] = weight, age, own_age
        count += 1
        if slot >= 0 and not own and _is_due(standing, keys):
            return count, taken + 1, slot
    return count, len(steps), -1


@step
def _start(
    update: Array,
    note: Array,
    row: int,
    slot: int,
    label: int,
    roles: int,
    place: int,
    totals: Floats,
) -> None:
    update["row"], update["slot"], update["label"] = row, slot, label
    update["clock"], note["roles"], note["place"] = totals[LABELS], roles, place


@step
def _disagreement(scores: Floats, label: int) -> float:
    chance = 0.0
    for model in range(len(scores)):
        chance += scores[model, label] / len(scores)
    return min(max(1.0 - chance, 0.0), 1.0)


@inlined
def _admit(standing: Floats, totals: Floats, note: Array) -> int:
    """The label's roles. It then counts towards the key's standing."""
    trust, share, roles = trust_in(standing, totals), share_of(standing, totals), 0
    judging = max(trust, 1.0 / (1.0 + (standing[_WITHHELD] / _SPELL) ** 4))
    roles |= SHARED * _draws(standing, _CREDIT, trust)
    if not is_alone(standing, totals):
        roles |= JUDGED * _draws(standing, _JUDGING_CREDIT, judging)
    # Neither a flood nor a liar may set what is usual, but a change that reaches all keys must.
    note["mass"] = max(1.0 - share, _LEAST_MASS) * max(trust, _LEAST_MASS)
    kept = math.exp(_SHARE_RATE * min(standing[_STAMP] - totals[LABELS] - 1.0, 0.0))
    standing[_RECENT], standing[_STAMP] = standing[_RECENT] * kept + 1.0, totals[LABELS] + 1.0
    standing[LABELS] += 1.0
    standing[TAUGHT] += roles & SHARED
    standing[_MEAN] += (note["disagreement"] - standing[_MEAN]) / min(standing[LABELS], _KEY_LABELS)
    long = min(standing[LABELS], _LONG_LABELS)
    standing[_LONG_MEAN] += (note["disagreement"] - standing[_LONG_MEAN]) / long
    standing[_WITHHELD] = _SPELL_KEPT * standing[_WITHHELD] + 1.0 - trust
    return roles


@step
def _draws(standing: Floats, column: int, chance: float) -> bool:
    """True for this share of the calls, evenly spread."""
    credit = standing[column] + chance
    standing[column] = credit - (credit >= 1.0)
    return bool(credit >= 1.0)


@inlined
def _is_due(standing: Floats, keys: Keys) -> bool:
    if not keys.has_room or standing[LABELS] < _BUSY_LABELS or is_alone(standing, keys.totals):
        return False
    least = BUSY_SHARE if keys.has_place else _LARGE_SHARE
    on_trial = keys.has_trial and standing[LABELS] >= standing[NEXT_TRIAL]
    return bool(on_trial or share_of(standing, keys.totals) >= least)


@stage
def _select(
    updates: Array, notes: Array, role: int, clocks: Floats, chosen: Array, places: Ints
) -> int:
    count = 0
    for at in range(len(updates)):
        note = notes[at]
        if note["roles"] & role:
            chosen[count], places[count] = updates[at], at
            update, slot = chosen[count], note["place"] if role == OWN else 0
            update["revision"] = note["roles"] & role << REVISES > 0
            clocks[slot] += update["label"] != NO_LABEL and not update["revision"]
            update["slot"], update["clock"] = slot, clocks[slot]
            age = note["own_age"] if role == OWN else update["age"]
            update["age"] = age if update["revision"] else 0.0
            count += 1
    return count
