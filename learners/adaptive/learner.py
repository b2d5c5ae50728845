"""The default learner: a member for each set of models, and a contest for each but the first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from learners.adaptive import chargebacks, regrets
from learners.adaptive.aggregation import THRESHOLD
from learners.adaptive.contest import PARTS, Contest, Sides, Standing, parts_of
from learners.adaptive.member import Member
from learners.adaptive.mixer import Mixer
from learners.adaptive.odds import head_count
from learners.adaptive.updates import Weighted, blank_updates, plan_updates
from learners.arrays import Array, Bools, Floats
from learners.batch import NO_LABEL, WRITTEN, Batch, Rows
from learners.costs import CostModel
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import OUTSIDE_SCORES, Problem, mean_scores
from learners.recordings import ONCE, Calls

LINEUP_EXPERTS = _EARLIER, _NEW, _CHALLENGER = "earlier-models", "new-models", "challenger"
CHALLENGERS = "challenger/"
"""Begins the names of the contest that each challenger hands on to the next."""


class Adaptive(Learner):
    """Experts shift the models' log-odds, and a mixture acts on those that have saved cost.

    Experts learn the probability of each class, so only the mixture's losses depend on the costs.
    The names of the deployed models' state have no prefix, and those of others their version.
    """

    feedback = ("full", "selective", "chargeback", "bandit")
    takes_lineups = takes_outside_scores = True

    def __init__(self, problem: Problem, options: LearnerOptions) -> None:
        self.problem, self.uses_leaves = problem, problem.leaves is not None
        self.deployed = Member(problem, problem.models, problem.leaves)
        others = problem.lineup.others
        self._members = [Member(problem, m.models, m.leaves, m.version + "/") for m in others]
        self._members.insert(len(problem.lineup.earlier), self.deployed)
        owners = [member.prefix for member in self._members[1:]]
        if problem.lineup.challenger:
            owners[-1] = CHALLENGERS
        self._contests = [Contest(problem, owner) for owner in owners]
        self.experts = self.deployed.experts + LINEUP_EXPERTS * bool(others)
        parts: list[Member | Contest] = [*self._members, *self._contests]
        self.mixers: list[Mixer] = [part.mixer for part in parts]
        self.state = self._keyed_state(parts)
        self.input_fields = {
            f"{one.version}/{name}": kind
            for one in others
            for name, kind in one.fields(problem.labels).items()
        }
        if problem.outside:
            scores = np.dtype((np.float64, (problem.outside, problem.labels)))
            self.input_fields = {**self.input_fields, OUTSIDE_SCORES: scores}
        fields = {name: kind for part in parts for name, kind in part.context_fields.items()}
        if problem.costs.fields:
            fields[regrets.CONTEXT_NAME] = np.dtype(np.float64)
        self.context_fields = fields

    def process(self, batch: Batch) -> None:
        recordings, reuse = self.state.recordings, batch.reuse
        room = recordings.run(reuse, blank_updates, batch)
        updates = plan_updates(batch, self.state["learned"], room)
        recordings.run(reuse and (reuse, len(updates)), self.take, batch, updates)

    def take(self, batch: Batch, updates: Array, call: Calls) -> Weighted:
        """Decide and learn by these updates, in place of the batch's steps."""
        rows, saved, weights = batch.rows, batch.decision_context, None
        if self.problem.feedback == "chargeback":
            flow = self.state[chargebacks.STATE_NAME]
            weights = call.array(
                chargebacks.balanced_weights, updates, rows, self.problem.costs, flow
            )
        weighted = Weighted(updates, weights, None)
        if self.problem.costs.fields:
            typical, units = self.state[regrets.STATE_NAME], saved[regrets.CONTEXT_NAME]
            scaled = call.array(regrets.scaled_regrets, updates, rows.costs, typical, units)
            weighted = weighted._replace(regrets=scaled)
        self.run(rows, saved, batch.events, weighted, call)
        return weighted

    def run(
        self,
        rows: Rows,
        saved: Mapping[str, Array],
        events: int,
        weighted: Weighted,
        call: Calls = ONCE,
    ) -> None:
        if self._contests:
            call(self._run_lineup, rows, saved, events, weighted)
        else:
            self.deployed.run(self.state, rows, saved, events, weighted, call)

    def first_seen(
        self, rows: Rows, saved: Mapping[str, Array], call: Calls = ONCE
    ) -> tuple[Floats, Array]:
        """By row, the scores of the oldest models that have any, and what their experts said.
        Unlike the deployed ones, these have proved themselves."""
        if not self._contests:
            return rows.scores, saved["said"]
        scores = call.zeros((len(rows.slot), 1, self.problem.labels))
        call(self._write_first_seen, rows, saved, scores, said := call.copy(saved["said"]))
        return scores, said

    def join(self, known: set[str]) -> None:
        """After a swap: start each mixture whose state is not among the `known` arrays."""
        new = [mixer for mixer in self.mixers if not known >= mixer.initial_state.keys()]
        for mixer in new if len(new) < len(self.mixers) else ():
            veteran = next(one for one in self.mixers if one not in new)
            mixer.join(self.state, veteran.arrays(self.state))

    def standings(self) -> list[Standing]:
        return [contest.standing(self.state) for contest in self._contests]

    def model_weights(self, saved: Mapping[str, Array]) -> Floats:
        return weights_from([saved[contest.prefix + "share"] for contest in self._contests])

    def expert_weights(self, slot: int) -> Floats:
        own = self.deployed.mixer.weights(self.state, slot)
        if not self._contests:
            return own
        shares = [contest.shares(self.state, slice(slot, slot + 1)) for contest in self._contests]
        weights, at = weights_from(shares)[0], len(self.problem.lineup.earlier)
        return np.append(own * weights[at], [weights[:at].sum(), 0.0, weights[at + 1 :].sum()])

    def describe(self, slot: int) -> dict[str, Any]:
        described = self._members[0].mixer.describe(self.state, slot)
        described["acts_as_threshold"] = bool(self.expert_weights(slot)[THRESHOLD] == 1)
        return {"labels_learned": int(self.state["learned"][slot])} | described

    def _run_lineup(
        self, rows: Rows, saved: Mapping[str, Array], events: int, weighted: Weighted
    ) -> None:
        # A batch may be taken in parts, so only this part's events are written.
        is_due = np.zeros(len(rows.slot), bool)
        is_due[weighted.updates["row"][weighted.updates["label"] == NO_LABEL]] = True
        is_open, leading = is_due.copy(), rows._replace(scores=self.first_seen(rows, saved)[0])
        incumbents = np.zeros((events, head_count(self.problem.labels), PARTS))
        for member, contest in zip(self._members, [None, *self._contests], strict=True):
            own, has_scored = _rows_of(member, rows, saved, self.problem.costs)
            work = member.run(self.state, own, saved, events, weighted.among(has_scored))
            sides = Sides(incumbents, parts_of(work, member.experts), own.belief)
            # Where no earlier models have scored an event, these decide it alone.
            alone = np.flatnonzero(is_open & has_scored)
            share = (
                np.zeros(events) if contest is None else saved[contest.prefix + "share"][:events]
            )
            share[alone] = 1.0
            if contest:
                taken = saved[contest.prefix + "number"] > 0
                taken[is_due] = (has_scored & ~is_open)[is_due]
                mixed = leading._replace(expert=np.zeros_like(rows.expert))
                contest.run(self.state, mixed, saved, weighted.among(taken), sides)
                name = _CHALLENGER if contest.prefix.startswith(CHALLENGERS) else _NEW
                rows.expert[mixed.expert != THRESHOLD] = self.experts.index(name)
            if member is not self.deployed:
                own.expert[:] = self.experts.index(_EARLIER)
            for name in WRITTEN if len(alone) else ():
                getattr(rows, name)[alone] = getattr(own, name)[alone]
            is_open[alone] = False
            incumbents += share[:, None, None] * (sides.newcomer - incumbents)

    def _write_first_seen(
        self, rows: Rows, saved: Mapping[str, Array], scores: Floats, said: Array
    ) -> None:
        for member in self._members[::-1]:
            mean = mean_scores(saved[member.prefix + "scores"] if member.prefix else rows.scores)
            scored = mean.any(axis=1)
            scores[scored, 0], said[scored] = mean[scored], saved[member.prefix + "said"][scored]

    def _keyed_state(self, parts: list[Member | Contest]) -> KeyedState:
        initial: dict[str, Array] = {"learned": np.array(0.0)}
        limits: dict[str, Any] = {"learned": COUNT}
        for part in parts:
            initial |= part.initial_state
            limits |= part.mixer.limits
        if self.problem.feedback == "chargeback":
            initial[chargebacks.STATE_NAME] = chargebacks.initial_state()
            limits |= chargebacks.LIMITS
        if self.problem.costs.fields:
            initial[regrets.STATE_NAME] = regrets.initial_state()
            limits |= regrets.LIMITS
        return KeyedState(initial, limits)


def weights_from(shares: list[Array]) -> Floats:
    """[row, models], given the share that each newcomer took from all before it."""
    weights = np.ones((len(shares[0]), len(shares) + 1))
    for place, share in enumerate(shares, 1):
        weights[:, :place] *= 1.0 - share[:, None]
        weights[:, place] = share
    return weights


def _rows_of(
    member: Member, rows: Rows, saved: Mapping[str, Array], costs: CostModel
) -> tuple[Rows, Bools]:
    """As the member's models have them, with room for its decisions; and which they have scored."""
    if prefix := member.prefix:
        rows = rows._replace(
            scores=saved[prefix + "scores"],
            leaves=saved[prefix + "leaves"].astype(np.uint16),
            has_leaves=saved[prefix + "has_leaves"],
            baseline=saved[prefix + "threshold_action"].astype(np.int64),
        )
    belief = mean_scores(rows.scores)
    blank = {name: np.zeros_like(getattr(rows, name)) for name in WRITTEN[2:]}
    has_scored = np.asarray(belief.any(axis=1))
    return rows._replace(belief=belief, risk=costs.risk(belief), **blank), has_scored
