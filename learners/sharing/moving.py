"""Stored learners into another state: for a warm start, and when sharing is turned on or off."""

from collections.abc import Mapping

import numpy as np

from learners.adaptive.losses import DECIDED
from learners.arrays import Ints
from learners.keyed_state import KeyedState
from learners.learner import Learner, LearnerOptions
from learners.sharing.learner import SharedAdaptive
from learners.sharing.model import ONLY_SLOT
from learners.sharing.routing import NO_PLACE
from learners.state.keyed import SavedKeys, StoredState
from learners.state.log import Log


def adopt(
    learner: Learner,
    slots: Ints,
    log: Log,
    saved: SavedKeys,
    parts: Mapping[str, SavedKeys],
    saved_slots: Ints,
) -> None:
    """Read keys into these slots of a learner that has not been saved yet.

    Of the shared model that it has and the one that is offered, it keeps that with more labels.
    """
    if parts:
        source = _read_shared(learner, log, saved, parts, saved_slots)
        (_share if isinstance(learner, SharedAdaptive) else _separate)(learner, slots, source)
    elif isinstance(learner, SharedAdaptive):
        _join(learner, slots, log, saved, saved_slots)
    else:
        _read(learner.state, slots, log, saved, saved_slots)


def _read_shared(
    like: Learner, log: Log, saved: SavedKeys, parts: Mapping[str, SavedKeys], saved_slots: Ints
) -> SharedAdaptive:
    """A learner with only these keys, numbered from zero."""
    source = SharedAdaptive(like.problem, LearnerOptions())
    _read(source.state, np.arange(len(saved_slots)), log, saved, saved_slots)
    _read(source.model.state, ONLY_SLOT, log, parts["shared"], ONLY_SLOT)
    holders = np.flatnonzero((places := source.state["place"][: len(saved_slots)]) != NO_PLACE)
    if (places >= min(parts["own"].slots, parts["places"].slots)).any():
        raise log.damage(log.start, "a key's own learner is missing")
    stored, numbers = places[holders].astype(np.int64), np.arange(len(holders))
    for name in ("own", "places"):
        _read(source.parts[name], numbers, log, parts[name], stored)
    places[holders], source.own.places["holder"][numbers] = numbers, holders
    return source


def _share(learner: Learner, slots: Ints, source: SharedAdaptive) -> None:
    assert isinstance(learner, SharedAdaptive)
    _copy(learner.state, slots, source.state, np.arange(len(slots)))
    if source.model.labels > learner.model.labels:
        _copy(learner.model.state, ONLY_SLOT, source.model.state, ONLY_SLOT)
    held = source.own.held()
    places, holders = learner.own.places.slots + held, slots[source.own.places["holder"][held]]
    for name in ("own", "places"):
        _copy(learner.parts[name], places, source.parts[name], held)
    learner.state["place"][holders], learner.own.places["holder"][places] = places, holders


def _separate(learner: Learner, slots: Ints, source: SharedAdaptive) -> None:
    """Each key goes on from its own learner, or else from a copy of the shared model."""
    _copy(learner.state, slots, source.model.state, ONLY_SLOT)
    apart = source.own.places["holder"][source.own.held()]
    _copy(learner.state, slots[apart], source.own.state, source.state["place"][apart])


def _join(
    learner: SharedAdaptive, slots: Ints, log: Log, saved: SavedKeys, saved_slots: Ints
) -> None:
    """Each key keeps its learner, and the one with most labels also starts the shared model."""
    own, places = learner.own.state, learner.own.places.slots + np.arange(len(slots))
    _read(own, places, log, saved, saved_slots)
    learner.state.grow(int(slots.max(initial=-1)) + 1)
    learner.own.places.grow(own.slots)
    used = own["numbers"][places, DECIDED] > 0
    learner.own.inherit(slots[used], places[used])
    if len(places) and own["learned"][places].max() > learner.model.labels:
        _copy(learner.model.state, ONLY_SLOT, own, places[[own["learned"][places].argmax()]])


def _read(state: KeyedState, slots: Ints, log: Log, saved: SavedKeys, saved_slots: Ints) -> None:
    if len(slots):
        state.grow(int(slots.max()) + 1)
        watcher = state.will_change
        StoredState(state, log).adopt(slots, log, saved, saved_slots)
        state.will_change = watcher


def _copy(target: KeyedState, slots: Ints, source: KeyedState, source_slots: Ints) -> None:
    target.grow(int(slots.max(initial=-1)) + 1)
    for name in target.initial.keys() & source.initial.keys():
        target[name][slots] = source[name][source_slots]
