"""A whole `adaptive` for each of the few keys that have the labels to use one.

It decides for its key while it has lately cost less there than the shared model.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.aggregation import THRESHOLD
from learners.adaptive.learner import Adaptive
from learners.adaptive.mixer import decisions_in
from learners.adaptive.mixture import Decisions
from learners.arrays import Array, Floats, Ints
from learners.batch import MAX_WEIGHT, NO_LABEL, Batch, Rows, costs_of
from learners.compiled import stage
from learners.keyed_state import COUNT, KeyedState
from learners.learner import LearnerOptions
from learners.problem import Problem
from learners.recordings import Calls
from learners.sharing import influence, routing
from learners.sharing.influence import GRANTED, INHERITED, LABELS, NEXT_TRIAL
from learners.sharing.model import SharedModel
from learners.sharing.routing import BUSY_SHARE, NO_PLACE, OWN

MOST_BYTES = 256 << 20
_BUSY_PLACES, _TRIALS, _FEWEST_PLACES = 128, 16, 2
"""For learners that have yet to prove themselves, in all partitions together. Busy keys need a
limit too, since every key looks busy to a partition that has not heard from the others."""
REVIEW_EVERY = 16_384
"""In labels of the partition."""
_TRIAL_LABELS, _TRIAL_REVIEWS, _IDLE_REVIEWS = 1024, 16, 64
_MAJORITY = 0.75
_KEPT = 1 - 1 / 1024
_TAKES_OVER, _HANDS_BACK = 1.0, 0.5
"""The savings that change who decides, in standard errors."""

CONTEXT_NAME, CONTEXT_TYPE = "rival_actions", np.dtype((np.uint16, (2,)))
"""One more than the shared model's action and the own learner's. Zero without such a learner."""
_EXTRA, _SQUARES, _LEADS, _ON_TRIAL, _PROVEN, _LABELS, _RECENT, _SINCE, _UNPROVEN, _IDLE = range(10)
"""The columns of a place's `contest`. _RECENT counts its labels since those of all keys stood at
_SINCE. The last two count reviews."""
_FREE, _KEYLESS = -1, -2


class _Rivals(NamedTuple):
    shared: Decisions
    own: Decisions


class OwnLearners:
    """Their state has a slot, here called a place, for each. `keys` is the state by key."""

    def __init__(self, problem: Problem, keys: KeyedState, shared: SharedModel) -> None:
        self.adaptive = adaptive = Adaptive(problem, LearnerOptions())
        self._keys, self._shared, self.state = keys, shared, adaptive.state
        initial = {"holder": np.array(_FREE), "contest": np.zeros(_IDLE + 1)}
        self.places = KeyedState(initial, {"holder": (_KEYLESS, COUNT[1])})
        self.state.recordings = self.places.recordings = shared.state.recordings = keys.recordings
        self._limits = [
            max(n // problem.partitions, _FEWEST_PLACES) for n in (_BUSY_PLACES, _TRIALS)
        ]
        self._most = MOST_BYTES // sum(part.nbytes for part in self.state.initial.values())

    def held(self) -> Ints:
        return np.flatnonzero(self.places["holder"][: self.places.slots] != _FREE)

    def fits(self) -> bool:
        """Whether stored keys and places name each other."""
        places, holders = self._keys["place"][: self._keys.slots], self.places["holder"]
        slots = np.flatnonzero(places != NO_PLACE)
        if self.state.slots != self.places.slots or not np.isin(places[slots], self.held()).all():
            return False
        named = np.count_nonzero(holders[: self.places.slots] >= 0)
        return named == len(slots) and bool((holders[places[slots]] == slots).all())

    def room(self) -> tuple[bool, bool, bool]:
        """Whether any key can get a learner, whether a busy one can, and whether one on trial."""
        if not self.places.slots:
            return self._most > 0, True, True
        contests = self.places["contest"][self.held()]
        trials, unproven = contests[:, _ON_TRIAL].sum(), len(contests) - contests[:, _PROVEN].sum()
        busy, most_trials = self._limits
        return (
            len(contests) < self._most,
            bool(unproven - trials < busy),
            bool(trials < most_trials),
        )

    def leads(self, slot: int) -> bool:
        place = self._keys["place"][slot]
        return bool(place != NO_PLACE and self.places["contest"][place, _LEADS])

    def decide(self, batch: Batch, before: Rows, updates: Array, notes: Array, call: Calls) -> None:
        """`batch` has the shared model's decisions, and `before` the columns as they were."""
        call(
            self._will_change, call.array(notes["place"].take, np.flatnonzero(notes["roles"] & OWN))
        )
        chosen, _ = routing.select(updates, notes, OWN, self.state["learned"], call)
        if len(chosen) > 1:
            # Key by key, so that a key's state is fetched from memory once.
            chosen = call.array(chosen.take, call.array(chosen["slot"].argsort, -1, "stable"))
        costs = self.adaptive.take(batch._replace(rows=before), chosen, call).regrets
        costs = self.adaptive.deployed.mixer.constants.regrets if costs is None else costs
        rivals = _Rivals(decisions_in(batch.rows), decisions_in(before))
        actions = batch.decision_context[CONTEXT_NAME]
        call(_choose, chosen, rivals, actions, costs, self.places["contest"])

    def grant(self, slot: int) -> None:
        """A key that has taught the shared model nearly all it knows goes on from a copy."""
        standing, shared = self._keys["standing"][slot], self._shared.state
        has_place = self.room()[1]
        free = np.flatnonzero(self.places["holder"][: self.places.slots] == _FREE)
        place = int(free[0]) if len(free) else self.places.slots
        self._give(np.array([slot]), np.array([place]))
        standing[GRANTED], contest = self._shared.labels + 1, self.places["contest"][place]
        is_busy = influence.share_of(standing, shared["totals"][0]) >= BUSY_SHARE
        contest[_ON_TRIAL] = not (is_busy and has_place)
        if standing[influence.TAUGHT] >= _MAJORITY * self._shared.labels:
            for name in self.state.initial:
                self.state[name][place] = shared[name][0]
            standing[GRANTED], contest[_LEADS] = 0, 1

    def inherit(self, slots: Ints, places: Ints) -> None:
        """These keys have learned apart so far, and their learners are in these places."""
        self._give(slots, places)
        self._keys["standing"][slots, INHERITED] = self.state["learned"][places]
        weights = [self.adaptive.expert_weights(place)[THRESHOLD] for place in places.tolist()]
        self.places["contest"][places, _LEADS] = np.less(weights, 1)

    def review(self) -> None:
        """Take back the learners that have long had no label, and those that have had their
        chance and failed, unless their keys are busy."""
        self.places.will_change(held := self.held())
        contest, now = self.places["contest"][held].T, self._shared.state["totals"][0, LABELS]
        is_busy = contest[_RECENT] >= BUSY_SHARE / 2 * np.maximum(now - contest[_SINCE], 1)
        unproven = ~is_busy & (contest[_LEADS] == 0)
        contest[_ON_TRIAL], contest[_PROVEN] = contest[_ON_TRIAL] * unproven, contest[_LEADS]
        contest[_UNPROVEN] = (contest[_UNPROVEN] + 1) * unproven
        contest[_IDLE] = (contest[_IDLE] + 1) * (contest[_RECENT] == 0)
        contest[_RECENT], contest[_SINCE] = 0, now
        self.places["contest"][held] = contest.T
        tried = (contest[_LABELS] >= _TRIAL_LABELS) | (contest[_UNPROVEN] >= _TRIAL_REVIEWS)
        ended = held[(unproven & tried) | (contest[_IDLE] >= _IDLE_REVIEWS)]
        slots = self.places["holder"][ended]
        self._keys.will_change(slots := slots[slots >= 0])
        standing = self._keys["standing"]
        standing[slots, NEXT_TRIAL] = 4 * standing[slots, LABELS] + influence.FIRST_TRIAL
        self._keys["place"][slots] = NO_PLACE
        self._will_change(ended)
        self.state.reset(ended)
        self.places.reset(ended)

    def forget(self, slots: Ints) -> None:
        """Their places stay taken until a review, which does not depend on where batches end."""
        places = self._keys["place"][slots].astype(np.int64)
        self._will_change(places := places[places != NO_PLACE])
        self.state.reset(places)
        self.places["holder"][places] = _KEYLESS

    def free_keyless(self) -> None:
        places = np.flatnonzero(self.places["holder"][: self.places.slots] == _KEYLESS)
        self.places.will_change(places)
        self.places.reset(places)

    def _give(self, slots: Ints, places: Ints) -> None:
        for state in (self.state, self.places):
            state.grow(int(places.max(initial=-1)) + 1)
        self._will_change(places)
        self._keys["place"][slots], self.places["holder"][places] = places, slots
        self.places["contest"][places, _SINCE] = self._shared.state["totals"][0, LABELS]

    def _will_change(self, places: Ints) -> None:
        self.state.will_change(places)
        self.places.will_change(places)


@stage
def _choose(
    updates: Array, rivals: _Rivals, actions: Array, costs: Floats, contests: Floats
) -> None:
    shared, own = rivals
    for update in updates:
        row, label, contest = update["row"], update["label"], contests[update["slot"]]
        if label == NO_LABEL:
            actions[row, 0], actions[row, 1] = shared.action[row] + 1, own.action[row] + 1
            has_nothing = shared.expert[row] == THRESHOLD and contest[_EXTRA] <= 0.0
            if contest[_LEADS] or (has_nothing and own.expert[row] != THRESHOLD):
                shared.action[row], shared.expert[row] = own.action[row], own.expert[row]
                shared.risk[row] = own.risk[row]
                for each in range(own.belief.shape[1]):
                    shared.belief[row, each] = own.belief[row, each]
                for each in range(own.probabilities.shape[1]):
                    shared.probabilities[row, each] = own.probabilities[row, each]
            continue
        contest[_LABELS] += not update["revision"]
        contest[_RECENT] += not update["revision"]
        regret, theirs, ours = costs_of(costs, row)[label], actions[row, 0], actions[row, 1]
        # Actions come back from the ledger on disk, so they are not trusted as indices.
        if min(theirs, ours) == 0 or max(theirs, ours) > len(regret):
            continue
        weight = min(max(update["weight"], -MAX_WEIGHT), MAX_WEIGHT)
        extra = weight * (regret[ours - 1] - regret[theirs - 1])
        contest[_EXTRA] = _KEPT * contest[_EXTRA] + extra
        contest[_SQUARES] = _KEPT * _KEPT * contest[_SQUARES] + extra * extra
        noise = math.sqrt(1.0 + contest[_SQUARES])
        if contest[_EXTRA] < -_TAKES_OVER * noise:
            contest[_LEADS] = 1.0
        elif contest[_EXTRA] > _HANDS_BACK * noise:
            contest[_LEADS] = 0.0
