"""One message at a time, with the results that it has in any batch, for a fraction of the work.

The learners run on a table of one row, by recorded calls. Only a label that is not its decision's
first, or is otherwise out of the ordinary, goes on to the engine's columns.
"""

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, Feedback, cheapest_action
from learners.compiled import stage
from learners.engine.baseline import baseline_actions, others_actions
from learners.engine.engine import Engine
from learners.engine.hashing import name_of, siphash, stored_name, uniform
from learners.engine.inputs import NO_BASELINE, Event, Label, Scores
from learners.engine.intake import Intake
from learners.engine.matching import ALLOWED, MATCH, MATRIX, STOPPED
from learners.engine.results import Decided, Labelled, Outcomes
from learners.engine.row import Row
from learners.engine.sampling import draw_sample, sampling_chances
from learners.engine.scoring import published_scores
from learners.guards.loop import NONE
from learners.recordings import Calls, Recordings

MOST_STEPS = 16
"""More messages, or more matches of one, are cheaper as columns."""
Settled = list[Labelled | list[Outcomes]]
"""Outcomes in sequence."""
_FIRST = np.zeros(1, np.int64)
_MATCH_FIELDS = MATCH.names or ()


def has_short_path(engine: Engine) -> bool:
    return not engine.features and engine.config.rules >= 1


class ShortPath:
    """Takes an engine's messages one by one, until its next swap. Batches may come between."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._config, self._policy = engine, engine.config, engine.policy
        policy, problem = engine.policy, engine.config.problem
        self._events, self._labels = Intake(engine, of_events=True), Intake(engine, of_events=False)
        self._row = Row(policy.blank_table(1), engine.decision_log.record_type, policy.limits)
        self._table = table = self._row.table
        self._scores = published_scores(table["scores"])[0]
        self._learned_at, self._audit_draw = np.zeros(1), np.zeros(1)
        self._recordings, self._prints = Recordings(), np.zeros((1, 2), np.uint64)
        self._name, self._length = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        labels = np.full(1, NO_LABEL), np.full(1, NO_LABEL), np.zeros((1, problem.actions))
        rest = np.zeros(1), np.zeros(1, np.int64), np.zeros(1, bool)
        self._feedback = Feedback(_FIRST, *labels, *rest)
        none = Feedback._make(column[:0] for column in self._feedback)
        self._event = policy.batch(table, self._learned_at, _FIRST, none, 1, object())
        self._label = policy.batch(table, self._learned_at, ~_FIRST, self._feedback, 0, object())
        self._learns = policy.can_learn and not engine.config.freeze
        self._takes_labels = problem.feedback != "bandit" and not policy.spec.lineup.challenger
        self._is_sampled = problem.is_sampled
        self._is_guarded = policy.guards.are_on or self._is_sampled

    def event(self, event: Event, scores: Scores) -> tuple[Decided, Settled]:
        """`scores` has one row."""
        engine, intake, name = self._engine, self._events, name_of(event.key, event.id)
        known_as = name_of("", event.id) if self._config.matches_by_id else name
        before, matches, is_new = intake.take_event(known_as, event.time, event.timestamp)
        settled = self._settle(intake, 0, before) if before else []
        now = intake.now
        slot, dropped = engine.admit_one(event.key, now)
        self._fill(event, scores, name, slot, now)
        decided = self._decide(slot)
        if is_new:
            self._keep(stored_name(name, event.attachment), decided.action)
        if dropped is not None:
            engine.free(dropped)
        if matches > before:
            settled += self._settle(intake, before, matches)
        if engine.exchange:
            engine.exchange.note_time(event.time)
        return decided, settled

    def label(self, label: Label) -> Settled:
        name = name_of("" if self._config.matches_by_id else label.key, label.id)
        matches = self._labels.take_label(name, label)
        settled = self._settle(self._labels, 0, matches, label, len(name))
        if exchange := self._engine.exchange:
            exchange.note_time(label.time)
        return settled

    def _fill(self, event: Event, scores: Scores, name: bytes, slot: int, now: int) -> None:
        """The columns that are known before the learner runs."""
        table, config = self._table, self._config
        self._row.buffer.fill(0)
        table["slot"][0], table["time"][0], table["event_time"][0] = slot, now, event.time
        table["context"][0], table["scores"][...] = event.context, scores.classes
        table["weight"][0] = table["label_chance"][0] = 1.0
        table["shadow"][0] = config.guards.shadow
        if self._policy.uses_leaves:
            table["leaves"][...], table["has_leaves"][...] = scores.leaves, scores.has_leaves
        if event.amounts is not None:
            table["costs"][...] = config.problem.costs.matrices(event.amounts)
            table["has_costs"][0] = True
        if self._is_sampled:
            table["label_chance"][:] = sampling_chances(config.sampling, event.amounts)
        if (length := len(name)) > len(self._name):
            self._name = np.zeros(2 * length, np.uint8)
            self._recordings.clear()
        self._name.data[:length], self._length[0] = name, length
        self._recordings.run("start", self._start)
        table["draw"][0], self._audit_draw[0] = map(uniform, self._prints.tolist()[0])
        named = None
        if event.baseline != NO_BASELINE:
            self._engine.counters.add_baselines(named := np.full(1, event.baseline))
        costs = self._event.rows.costs
        if named is not None or config.baseline_threshold is not None:
            table["baseline"][:] = baseline_actions(config, named, table["belief"], costs)
        if scores.others:
            columns = scores.others | others_actions(config, named, scores.others, costs)
            for column, values in columns.items():
                table[column][...] = values

    def _start(self, call: Calls) -> None:
        rows, costs = self._event.rows, self._config.problem.costs
        call(siphash, self._name, self._length, self._engine.seed, self._prints)
        call(_believe, rows.scores, rows.costs, rows.belief, rows.baseline)
        is_binary = rows.belief.shape[1] == 2
        risk = (
            rows.belief[:, 1 - costs.harmless] if is_binary else call.array(costs.risk, rows.belief)
        )
        call.assign(rows.risk, risk)

    def _decide(self, slot: int) -> Decided:
        table, policy = self._table, self._policy
        self._learned_at[0] = 0.0
        policy.touch_one(slot)
        policy.learner.process(self._event)
        if self._is_guarded:
            guard = self._guard()
        else:
            guard, table["proposed"][0] = NONE, table["action"].item()
            table["proposed_baseline"][0] = table["baseline"].item()
        action, held_out = table["action"].item(), table["held_back"].item() != 0
        self._engine.counters.add_decision(action, held_out)
        baseline, limited = table["baseline"].item(), table["proposed_baseline"].item()
        return Decided(
            action,
            table["probabilities"].tolist()[0],
            self._scores.tolist(),
            baseline,
            policy.decider(table["member"].item(), guard),
            table["risk"].item(),
            table["proposed"].item() if self._config.guards.shadow else None,
            table["audit"].item(),
            table["label_chance"].item(),
            held_out,
            None if limited == baseline else limited,
            policy.model_weights(table) if "model_weights" in table else None,
        )

    def _guard(self) -> int:
        """Returns the guard that changed the action."""
        table, guarded = self._table, self._policy.guards.apply(self._event)
        table["proposed"][:] = guarded.proposed
        table["proposed_baseline"][:] = guarded.proposed_baseline
        if self._is_sampled:
            draw_sample(self._config, table, self._audit_draw, guarded)
        return int(guarded.guard[0])

    def _keep(self, name: bytes, action: int) -> None:
        table, log = self._table, self._engine.decision_log
        table["name_length"][0], table["name_position"][0] = len(name), log.append_name(name)
        log.append_record(self._row.record())
        is_allowed = action == self._config.problem.costs.allow
        self._engine.ledger.note_last_silence(ALLOWED if is_allowed else STOPPED)

    def _settle(
        self, intake: Intake, start: int, end: int, label: Label | None = None, length: int = 0
    ) -> Settled:
        """These of a message's matches. `length` is that of the name by which a label came."""
        matches, settled = intake.matches, Settled()
        if end - start > MOST_STEPS:
            return [self._engine.settle(matches[start:end], label)]
        for at in range(start, end):
            match = dict(zip(_MATCH_FIELDS, matches.item(at), strict=True))
            if not self._recall(match):
                settled.append(self._engine.settle(matches[at : at + 1], label))
                continue
            self._learn(match)
            if label and not match["assumed"] and length == self._table["name_length"].item():
                identity = label.key, label.id, b""
            else:
                identity = self._engine.decision_log.identity(self._table)
            settled.append(self._outcome(match, identity))
        return settled

    def _recall(self, match: dict[str, int]) -> bool:
        """Loads the decision, and says whether this is a first label that can teach it as it is."""
        is_plain = match["label"] >= 0 and match["priced_by"] == MATRIX and not match["revision"]
        engine, table, position = self._engine, self._table, match["position"]
        if not (is_plain and self._takes_labels):
            return False
        if not (record := engine.decision_log.current_record(position)):
            return False
        self._row.load(record)
        slot = table["slot"].item()
        fits = slot < engine.keys.slots and table["time"].item() <= match["clock"]
        if not (fits and self._row.is_in_range()) or table["held_back"].item():
            return False
        return position >= engine.keys.first_record(slot)

    def _learn(self, match: dict[str, int]) -> None:
        policy, feedback, weight = self._policy, self._feedback, self._table["weight"].item()
        policy.touch_one(self._table["slot"].item())
        feedback.label[0], feedback.weight[0] = match["label"], weight
        feedback.time[0], feedback.costs[0] = match["clock"], self._matrix()[match["label"]]
        if weight > 0 and self._learns:
            # Before its first label, a decision has no mark.
            self._learned_at[0] = 0.0
            policy.learner.process(self._label)
            self._engine.ledger.note_learned(match["entry"], self._learned_at[0])
        else:
            self._engine.counters.add("labels_not_learned", 1)
        if weight > 0 and policy.guards.are_on:
            policy.guards.apply(self._label)

    def _outcome(self, match: dict[str, int], identity: tuple[str, str, bytes]) -> Labelled:
        table, counters = self._table, self._engine.counters
        time = table["event_time"].item()
        outcome = Labelled(
            *identity,
            counters.outcomes,
            time,
            match["time"] + time * match["assumed"],
            bool(match["assumed"]),
            match["label"],
            self._matrix().tolist(),
            table["action"].item(),
            table["baseline"].item(),
            table["proposed"].item(),
            table["proposed_baseline"].item(),
            table["shadow"].item(),
            table["probabilities"].tolist()[0],
            self._scores.tolist(),
            table["weight"].item(),
            table["risk"].item(),
        )
        counters.add_outcome(outcome)
        return outcome

    def _matrix(self) -> Array:
        return self._label.rows.costs[0]  # type: ignore[no-any-return]


@stage
def _believe(scores: Floats, costs: Floats, belief: Floats, cheapest: Ints) -> None:
    """`mean_scores` and `cheapest_actions` of the one row, with their sums in the same order."""
    _, models, labels = scores.shape
    for label in range(labels):
        total = 0.0
        for model in range(models):
            total += scores[0, model, label]
        belief[0, label] = total / models
    cheapest[0] = cheapest_action(belief[0], costs[0], None)
