"""The job's decisions and outcomes as columns."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import mmh3
import msgspec
import numpy as np
from confluent_kafka import Message

from flows.codecs.outputs import (
    DECISIONS,
    OUTCOMES,
    Decision,
    FeedbackSigns,
    Outcome,
    OutputDecoder,
    held_back_cost,
    matches_key,
)
from flows.errors import JobError
from flows.settings.formulas import MAX_FIELDS
from flows.settings.registry import RegistrySettings
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.engine.scoring import beliefs

Columns = dict[str, Array]
Batches = Iterable[list[Message]]
Output = TypeVar("Output", Decision, Outcome)

log = logging.getLogger(__name__)


@dataclass
class ColumnReader:
    """Reads the messages of one key, or of all. A topic without any gives no columns."""

    vocabulary: Vocabulary
    key: str | None
    advance: Callable[[int], None]
    registry: RegistrySettings
    signs: FeedbackSigns = field(default_factory=FeedbackSigns)
    fields: list[str] = field(default_factory=list)
    """Those of the decisions' `amounts`, in the order of that column."""
    assumed: set[int] = field(default_factory=set)
    """The identities of events, of any key, whose silence was taken for a label."""
    newest_assumed: dict[int, int] = field(default_factory=dict)
    """By partition, the `place` of the last such event's decision."""
    _place: int = 0

    def outcomes(self, topic: str, batches: Batches) -> Columns:
        return self._columns(topic, batches, OUTCOMES, self._note_outcomes, self._outcome_columns)

    def decisions(self, topic: str, batches: Batches) -> Columns:
        """After `outcomes`."""
        return self._columns(
            topic, batches, DECISIONS, self._note_decisions, self._decision_columns
        )

    def _columns(
        self,
        topic: str,
        batches: Batches,
        decoder: OutputDecoder[Output],
        note: Callable[[Sequence[Output], Ints], None],
        own_columns: Callable[[Sequence[Output]], Columns],
    ) -> Columns:
        parts, skipped, decoder = [], 0, decoder.using(self.registry)
        for batch in batches:
            valid = [each for each in decoder.many(batch)[0] if _is_valid(each)]
            skipped += len(batch) - len(valid)
            # A fallback decision has no scores for a policy to act on.
            scored = [each for each in valid if each.scores]
            identity = np.array(list(map(_identity, scored)), np.int64)
            note(scored, identity)
            if rows := [at for at, each in enumerate(scored) if matches_key(self.key, each.key)]:
                wanted = [scored[at] for at in rows]
                order = {"identity": identity[rows], "place": self._place + np.array(rows)}
                parts.append(order | self._shared_columns(wanted) | own_columns(wanted))
            self._place += len(scored)
            self.advance(len(batch))
        if skipped:
            log.warning("%s messages in %s are not the job's and were skipped", skipped, topic)
        for part in parts:
            if "amounts" in part:
                later = (0, 0), (0, len(self.fields) - part["amounts"].shape[1])
                part["amounts"] = np.pad(part["amounts"], later, constant_values=np.nan)
        names = list(parts[0]) if parts else []
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in names}

    def _note_outcomes(self, outcomes: Sequence[Outcome], identity: Ints) -> None:
        self.signs.add_outcomes(outcomes)
        # The last of a batch is enough, and keeps the set small.
        self.assumed.update(identity[[each.status == "assumed" for each in outcomes]][-1:].tolist())

    def _note_decisions(self, decisions: Sequence[Decision], identity: Ints) -> None:
        self.signs.add_decisions(decisions)
        for at, one in enumerate(identity.tolist()):
            if one in self.assumed:
                # A repeat of the event, sent later, is no older for that.
                self.assumed.remove(one)
                self.newest_assumed[decisions[at].offsets.partition] = self._place + at

    def _outcome_columns(self, outcomes: Sequence[Outcome]) -> Columns:
        places = {name: at for at, name in enumerate(self.vocabulary.labels)} | {None: NO_LABEL}
        if unknown := {each.label for each in outcomes} - places.keys():
            raise _mismatch(f"the label {unknown.pop()}", self.vocabulary.labels)
        costs = np.full((len(outcomes), len(self.vocabulary.actions)), np.nan)
        for names, shown in (
            ([each.held_back for each in outcomes], list(map(held_back_cost, outcomes))),
            ([each.proposed for each in outcomes], [each.proposed_cost for each in outcomes]),
            ([each.baseline for each in outcomes], [each.baseline_cost for each in outcomes]),
            ([each.action for each in outcomes], [each.cost for each in outcomes]),
        ):
            actions, values = self._actions(names), np.array(shown, np.float64)
            rows = np.flatnonzero(~np.isnan(values))
            costs[rows, actions[rows]] = values[rows]
        baseline = self._actions([each.baseline for each in outcomes])
        return {
            "revision": np.array([each.revision for each in outcomes], np.float64),
            "label": np.array([places[each.label] for each in outcomes]),
            "paid": np.array([each.cost for each in outcomes], np.float64),
            "costs": costs,
            "loss": np.array([each.loss for each in outcomes], np.float64),
            "weight": np.array([each.weight for each in outcomes]),
            "held_back": self._actions([each.held_back for each in outcomes]),
            # An outcome has that action's cost but not its name, which its decision may supply.
            "proposed_baseline": baseline,
            "limited_cost": np.array(
                [each.proposed_baseline_cost for each in outcomes], np.float64
            ),
        }

    def _decision_columns(self, decisions: Sequence[Decision]) -> Columns:
        named = dict.fromkeys(name for each in decisions for name in each.amounts or ())
        self.fields = list(dict.fromkeys([*self.fields, *named]))[: 2 * MAX_FIELDS]
        amounts = [[(each.amounts or {}).get(name) for each in decisions] for name in self.fields]
        limited = [each.proposed_baseline or each.baseline for each in decisions]
        return {
            "partition": np.array([each.offsets.partition for each in decisions], np.float64),
            "label_chance": np.array([each.label_chance for each in decisions]).clip(0, 1),
            "asked": np.array([d.audit or d.holdout or d.label_chance >= 1 for d in decisions]),
            "proposed_baseline": self._actions(limited),
            "amounts": np.array(amounts, np.float64).reshape(-1, len(decisions)).T,
        }

    def _shared_columns(self, messages: Sequence[Decision | Outcome]) -> Columns:
        actions = self.vocabulary.actions
        for each in messages:
            if each.probabilities.keys() != set(actions):
                raise _mismatch(f"the actions {', '.join(each.probabilities)}", actions)
        belief = self._beliefs([each.scores for each in messages])
        risk = np.array([each.risk for each in messages], np.float64)
        return {
            "time": np.array([each.time for each in messages]),
            "belief": belief,
            "risk": np.where(np.isnan(risk), self.vocabulary.costs.risk(belief), risk).clip(0, 1),
            "action": self._actions([each.action for each in messages]),
            "baseline": self._actions([each.baseline for each in messages]),
            "proposed": self._actions([each.proposed or each.baseline for each in messages]),
            "shadowed": np.array([each.proposed is not None for each in messages]),
            "probabilities": np.array(
                [[each.probabilities[name] for name in actions] for each in messages]
            ),
        }

    def _actions(self, names: Sequence[str | None]) -> Ints:
        allow = self.vocabulary.costs.allow
        places = {name: at for at, name in enumerate(self.vocabulary.actions)} | {None: allow}
        if unknown := set(names) - places.keys():
            raise _mismatch(f"the action {unknown.pop()}", self.vocabulary.actions)
        return np.array([places[name] for name in names])

    def _beliefs(self, scores: list[list[float]]) -> Floats:
        """The number of models may have changed along the topic."""
        labels, widths = len(self.vocabulary.labels), np.array(list(map(len, scores)))
        belief = np.empty((len(scores), labels))
        for width in np.unique(widths):
            if labels > 2 and width % labels:
                raise _mismatch(f"{width} scores", self.vocabulary.labels)
            rows = np.flatnonzero(widths == width)
            belief[rows] = beliefs(np.array([scores[row] for row in rows]), labels)
        return belief


def _is_valid(message: Decision | Outcome) -> bool:
    shares = [*message.scores, *message.probabilities.values()]
    named = {message.action, message.baseline} <= message.probabilities.keys()
    return named and min(shares) >= 0 and max(shares) <= 1 + 1e-6


def _identity(message: Decision | Outcome) -> int:
    job = message.job if isinstance(message, Outcome) else message.versions.job
    return mmh3.hash64(msgspec.json.encode((job, message.key, message.id, message.time)))[0]


def _mismatch(found: str, known: Sequence[str]) -> JobError:
    return JobError(
        f"the job wrote {found}, but the settings have {', '.join(known)}; "
        "give the job's --config and --models, or start later with --since"
    )


def latest(columns: Columns, rank: Array) -> Columns:
    """One row per event, its highest ranked, in time order. A restart repeats some messages."""
    order = np.lexsort((rank, columns["identity"], columns["time"]))
    identity = columns["identity"][order]
    return take(columns, order[np.append(identity[1:] != identity[:-1], True)])


def take(columns: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
