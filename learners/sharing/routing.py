"""A batch as one list of updates, each with a note of which parts of the learner take it."""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.updates import UPDATE
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL, Feedback
from learners.compiled import inlined, stage
from learners.recordings import Calls
from learners.sharing import influence
from learners.sharing.influence import GRANTED, INHERITED, LABELS, NEXT_TRIAL, is_alone, share_of

SHARED, JUDGED, OWN = 1, 2, 4
"""The roles: the shared model, the mixture of the keys' corrections, and the key's own learner."""
_REVISES = 3
"""Shifted by this, a role says that the update revises what was learned in it."""
ALONE = 64
"""Marks an event of the only key that has had labels."""
NO_PLACE = NO_KEY = -1
_MARK_PARTS = 16.0
_LARGE_SHARE, BUSY_SHARE, _BUSY_LABELS = 1 / 4, 1 / 128, 16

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


class Keys(NamedTuple):
    """The state that planning reads and changes, and which keys may get their own learner."""

    standing: Floats
    places: Array
    totals: Floats
    learned: Floats
    """Holds the shared model's clock."""
    room: Bools
    """For any key, for a busy one, and for one on trial. One with _LARGE_SHARE needs the first."""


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


def select(
    updates: Array, notes: Array, role: int, clocks: Floats, call: Calls
) -> tuple[Array, Ints]:
    """The updates for one role, on its own clocks, and their places among all."""
    chosen, places = np.empty(len(updates), UPDATE), np.empty(len(updates), np.int64)
    count = call(_select, updates, notes, role, clocks, chosen, places)
    return chosen[:count], places[:count]


@stage
def count_labels(notes: Array, totals: Floats) -> None:
    """Add to the totals what `plan` added to another partition's."""
    for note in notes:
        influence.count(totals, note["disagreement"], note["mass"])


@stage
def plan(
    steps: Ints,
    feedback: Feedback,
    rows: Decided,
    keys: Keys,
    updates: Array,
    notes: Array,
    done: Ints,
) -> None:
    """Fill in blank updates and notes, up to a label whose key is due to get its own learner.

    `done` gets how many it filled, how many steps and labels those are, and that key's slot or
    NO_KEY. An update's slot is that of the correction that takes it, and its clock counts the
    labels of all keys.
    """
    count, learned, totals = 0, float(int(keys.learned[0])), keys.totals
    taken, labels, due = 0, 0, NO_KEY
    for at in steps:
        taken, labels = taken + 1, labels + (at < 0)
        row = at if at >= 0 else feedback.row[~at]
        slot = NO_KEY if at < 0 and feedback.orphaned[~at] else rows.slot[row]
        standing, place = keys.standing[max(slot, 0)], keys.places[slot] if slot >= 0 else NO_PLACE
        update, note, own = updates[count], notes[count], OWN * (place != NO_PLACE)
        update["row"], update["slot"] = row, slot if rows.is_shared[row] else NO_KEY
        update["clock"], note["place"] = totals[LABELS], place
        if at >= 0:
            update["label"] = NO_LABEL
            note["roles"] = SHARED | JUDGED | own | ALONE * is_alone(standing, totals)
            count += 1
            continue
        label, mark, before = feedback.label[~at], rows.marks[row], 0
        update["weight"], update["age"] = feedback.weight[~at], max(learned - math.floor(mark), 0.0)
        # A revision takes the previous label back before it gives the new one, if any.
        if feedback.previous[~at] >= 0 and mark > 0.0:
            before = _earlier_roles(mark, own, standing, totals, update["age"], note)
            if label >= 0:
                updates[count + 1], notes[count + 1] = update, note
            update["label"], update["weight"] = feedback.previous[~at], -update["weight"]
            update["revision"], note["roles"] = True, before | before << _REVISES
            count += 1
        if label < 0:
            continue
        update, note, roles = updates[count], notes[count], own
        disagreement, mass = influence.disagreement_of(rows.scores[row], label), 0.0
        if slot == NO_KEY:
            roles, mass = SHARED * rows.is_shared[row], 1.0
        elif rows.is_shared[row]:
            is_shared, judges, mass = influence.admit(standing, totals, disagreement)
            roles |= SHARED * is_shared | JUDGED * judges
        influence.count(totals, disagreement, mass)
        learned += (roles & ~before & SHARED) > 0
        since = math.floor(mark) if roles & before & SHARED else learned
        rows.marks[row] = since + (roles + _MARK_PARTS / 2) / _MARK_PARTS
        update["label"], update["clock"] = label, totals[LABELS]
        note["roles"], note["disagreement"] = roles | (roles & before) << _REVISES, disagreement
        note["mass"], note["delay"] = mass, feedback.time[~at] - rows.time[row]
        count += 1
        if slot != NO_KEY and not own and _is_due(standing, keys):
            due = slot
            break
    done[0], done[1], done[2], done[3] = count, taken, labels, due


@inlined
def _earlier_roles(
    mark: float, own: int, standing: Floats, totals: Floats, age: float, note: Array
) -> int:
    """Those in which the label with this mark was learned. Notes its age on the key's clock."""
    if mark % 1.0 == 0.0:
        note["own_age"] = max(standing[INHERITED] + standing[LABELS] - mark, 0.0)
        return own
    if own:
        note["own_age"] = age * share_of(standing, totals)
    roles = SHARED | JUDGED | own * (mark >= standing[GRANTED])
    return int(int(mark % 1.0 * _MARK_PARTS) & roles)


@inlined
def _is_due(standing: Floats, keys: Keys) -> bool:
    if not keys.room[0] or standing[LABELS] < _BUSY_LABELS or is_alone(standing, keys.totals):
        return False
    least = BUSY_SHARE if keys.room[1] else _LARGE_SHARE
    on_trial = keys.room[2] and standing[LABELS] >= standing[NEXT_TRIAL]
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
            update["revision"] = note["roles"] & role << _REVISES > 0
            clocks[slot] += update["label"] != NO_LABEL and not update["revision"]
            update["slot"], update["clock"] = slot, clocks[slot]
            age = note["own_age"] if role == OWN else update["age"]
            update["age"] = age if update["revision"] else 0.0
            count += 1
    return count
