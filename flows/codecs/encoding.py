"""Decisions and outcomes as JSON. `map` over columns keeps the per-message work out of Python."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from flows.codecs.attachments import Headers, fields_in, headers_in
from flows.messages import CERTAIN, VERSION, Decision, Offsets, Outcome, Superseded, Versions
from flows.settings.setup import Setup
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL
from learners.engine.inputs import Event, Events
from learners.engine.matching import REAL_LOSS
from learners.engine.record_limits import held_back
from learners.engine.results import Decided, Decisions, Labelled, OutcomeCosts, Outcomes
from learners.engine.scoring import published_scores
from producers.messages.times import EARLIEST, LATEST

_STATUSES = np.array(["labelled", "corrected", "retracted", "assumed"], object)


def _where(present: Bools, values: Array) -> Iterable[Any]:
    """An optional field."""
    if not np.count_nonzero(present):
        return repeat(None)
    return np.where(present, values, None).tolist()  # type: ignore[call-overload, no-any-return]


def _objects(names: Sequence[str], rows: Floats | None) -> Iterable[dict[str, float] | None]:
    if rows is None:
        return repeat(None)
    return (dict(zip(names, row, strict=True)) for row in rows.tolist())


def _scores(group: Outcomes) -> list[list[float]]:
    """As the decisions gave them, whichever models were deployed then."""
    earlier = {
        row: own
        for first, scores in group.published
        for row, own in enumerate(published_scores(scores).tolist(), first)
    }
    if "scores" not in group.table:
        return [earlier[row] for row in group.rows.tolist()]
    own: list[list[float]] = published_scores(group.table["scores"][group.rows]).tolist()
    return [*map(earlier.get, group.rows.tolist(), own)] if earlier else own


def _dates(times: Ints) -> list[int]:
    """An assumed label can fall after the year 9999, and state format 1 can hold such a time."""
    return np.minimum(np.maximum(times, EARLIEST), LATEST).tolist()  # type: ignore[no-any-return]


class Encoder:
    """Writes one partition's decisions and outcomes."""

    def __init__(self, setup: Setup, job: str, partition: int) -> None:
        self._setup, self._partition = setup, partition
        retrained = setup.problem.lineup.challenger
        self._versions = Versions(
            setup.models_version,
            setup.settings_version,
            job,
            retrained.version if retrained else None,
        )
        self._actions = np.array(setup.vocabulary.actions, object)
        # NO_LABEL and COST_ONLY index from the end.
        self._labels = np.array([*setup.vocabulary.labels, None, None], object)
        fields = {f"action{index}": name for index, name in enumerate(setup.vocabulary.actions)}
        self._by_action = msgspec.defstruct("Probabilities", fields, rename=fields, gc=False)
        self._encode = msgspec.json.Encoder().encode

    def decisions(
        self, events: Events, made: Decisions, event_offsets: Ints, label_offsets: Ints
    ) -> list[bytes]:
        if not events.ids:
            return []
        table, offsets = made.table, (event_offsets.tolist(), label_offsets.tolist())
        limited = table["proposed_baseline"]
        optional: list[Iterable[Any]] = [
            _where(table["shadow"], self._actions[table["proposed"]]),
            made.audited.tolist(),
            table["label_chance"].tolist() if self._setup.problem.is_sampled else repeat(CERTAIN),
            made.held_out.tolist(),
            _where(limited != table["baseline"], self._actions[limited]),
        ]
        weights = table["model_weights"].round(3) if "model_weights" in table else None
        optional.append(_objects(self._setup.problem.costs.fields, events.amounts))
        optional.append(_objects(self._setup.engine.policy.versions, weights))
        optional.append(fields_in(events.attachments))
        decisions = map(
            Decision,
            repeat(VERSION),
            events.ids,
            events.keys,
            events.times.tolist(),
            self._actions[table["action"]].tolist(),
            map(self._by_action, *table["probabilities"].T.tolist()),
            published_scores(table["scores"]).tolist(),
            self._actions[table["baseline"]].tolist(),
            made.decided_by.tolist(),
            repeat(self._versions),
            map(Offsets, repeat(self._partition), *offsets, repeat(made.control)),
            made.risk.tolist(),
            *optional,
        )
        return list(map(self._encode, decisions))

    def decision(self, event: Event, made: Decided, offsets: tuple[int, int, int | None]) -> bytes:
        """`decisions` for one of the short path."""
        names, setup = self._setup.vocabulary.actions, self._setup
        decision = Decision(
            VERSION,
            event.id,
            event.key,
            event.time,
            names[made.action],
            self._by_action(*made.probabilities),
            made.scores,
            names[made.baseline],
            made.decided_by,
            self._versions,
            Offsets(self._partition, *offsets),
            made.risk,
            None if made.proposed is None else names[made.proposed],
            made.audit,
            made.label_chance if setup.problem.is_sampled else CERTAIN,
            made.held_out,
            None if made.proposed_baseline is None else names[made.proposed_baseline],
        )
        if event.amounts is not None:
            (decision.amounts,) = _objects(setup.problem.costs.fields, event.amounts)
        if (weights := made.model_weights) is not None:
            (decision.model_weights,) = _objects(setup.engine.policy.versions, weights.round(3))
        if event.attachment:
            (decision.pass_through,) = fields_in([event.attachment])
        return self._encode(decision)

    def outcome(self, one: Labelled) -> bytes:
        """`outcomes` for one of the short path."""
        names, costs = self._setup.vocabulary.actions, one.matrix[one.label]
        outcome = Outcome(
            VERSION,
            one.id,
            one.key,
            min(max(one.time, EARLIEST), LATEST),
            min(max(one.label_time, EARLIEST), LATEST),
            0,
            self._versions.job,
            one.sequence,
            "assumed" if one.assumed else "labelled",
            self._setup.vocabulary.labels[one.label],
            names[one.action],
            self._by_action(*one.probabilities),
            one.scores,
            costs[one.action],
            names[one.baseline],
            costs[one.baseline],
            one.weight,
            risk=one.risk,
        )
        if one.shadow:
            outcome.proposed, outcome.proposed_cost = names[one.proposed], costs[one.proposed]
        if one.proposed_baseline != one.baseline:
            outcome.proposed_baseline_cost = costs[one.proposed_baseline]
        if one.attachment:
            (outcome.pass_through,) = fields_in([one.attachment])
        return self._encode(outcome)

    def fallback(self, events: Events, row: int, event_offset: int, label_offset: int) -> bytes:
        """The decision for an event that could not be scored."""
        chosen = np.arange(len(self._actions)) == self._setup.fallback
        action = self._actions[chosen][0]
        return self._encode(
            Decision(
                VERSION,
                events.ids[row],
                events.keys[row],
                int(events.times[row]),
                action,
                self._by_action(*chosen.astype(float).tolist()),
                [],
                action,
                "fallback",
                self._versions,
                Offsets(self._partition, event_offset, label_offset),
                pass_through=next(
                    iter(fields_in(events.attachments and [events.attachments[row]]))
                ),
            )
        )

    def outcomes(
        self, groups: Sequence[Outcomes]
    ) -> tuple[list[str], list[bytes], list[Headers | None] | None]:
        """Keys, messages and any headers, in sequence."""
        keys = [key for group in groups for key in group.keys]
        messages = [message for group in groups for message in self._outcomes(group)]
        kept = []
        if any(group.attachments for group in groups):
            kept = [one for group in groups for one in group.attachments or [b""] * len(group.ids)]
        if len(groups) > 1:
            order = np.concatenate([group.sequence for group in groups]).argsort().tolist()
            keys, messages = [keys[at] for at in order], [messages[at] for at in order]
            kept = kept and [kept[at] for at in order]
        return keys, messages, headers_in(kept)

    def _outcomes(self, group: Outcomes) -> Iterable[bytes]:
        table, rows, matches, costs = group.table, group.rows, group.matches, group.costs
        times, revised, assumed = (
            table["event_time"][rows],
            matches["revision"] > 0,
            matches["assumed"],
        )
        status = revised.astype(int) + (matches["label"] == NO_LABEL) + 3 * assumed
        shadow, (held, replaced) = table["shadow"][rows], held_back(table, rows)
        limited = table["proposed_baseline"][rows] != table["baseline"][rows]
        outcomes = map(
            Outcome,
            repeat(VERSION),
            group.ids,
            group.keys,
            _dates(times),
            _dates(matches["time"] + times * assumed),
            matches["revision"].tolist(),
            repeat(self._versions.job),
            group.sequence.tolist(),
            _STATUSES[status].tolist(),
            self._labels[costs.label].tolist(),
            self._actions[table["action"][rows]].tolist(),
            map(self._by_action, *table["probabilities"][rows].T.tolist()),
            _scores(group),
            # msgspec writes NaN as null.
            costs.cost.tolist(),
            self._actions[table["baseline"][rows]].tolist(),
            costs.baseline_cost.tolist(),
            table["weight"][rows].tolist(),
            _where(shadow, self._actions[table["proposed"][rows]]),
            _where(shadow, costs.proposed_cost),
            self._superseded(group, group.superseded, limited, held)
            if group.superseded
            else repeat(None),
            table["risk"][rows].tolist(),
            _where(limited, costs.proposed_baseline_cost),
            _where(held, self._actions[replaced]),
            _where(held, costs.expected_cost),
            _where(matches["priced_by"] == REAL_LOSS, matches["cost"]),
            _where(~np.isnan(costs.challenger_saving), costs.challenger_saving),
            fields_in(group.attachments),
        )
        return map(self._encode, outcomes)

    def _superseded(
        self, group: Outcomes, was: OutcomeCosts, limited: Bools, held: Bools
    ) -> list[Superseded | None]:
        earlier = map(
            Superseded,
            self._labels[was.label].tolist(),
            was.cost.tolist(),
            was.baseline_cost.tolist(),
            _where(group.table["shadow"][group.rows], was.proposed_cost),
            _where(limited, was.proposed_baseline_cost),
            _where(held, was.expected_cost),
            _where(~np.isnan(was.challenger_saving), was.challenger_saving),
        )
        revisions = zip(earlier, group.matches["revision"], strict=True)
        return [one if revised else None for one, revised in revisions]
