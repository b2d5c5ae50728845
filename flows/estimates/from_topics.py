"""The outcomes topic as a log, joined with the decisions topic where labels are selective."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import mmh3
import msgspec
import numpy as np

from flows.codecs.outputs import DECISIONS, OUTCOMES, Decision, Outcome, OutputDecoder, matches_key
from flows.errors import JobError
from flows.estimates.log import Log, beliefs
from flows.kafka.topic_reader import TopicReader
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL

Columns = dict[str, Array]
Output = TypeVar("Output", Decision, Outcome)

log = logging.getLogger(__name__)


def topic_log(
    settings: Settings,
    vocabulary: Vocabulary,
    key: str | None = None,
    since: int | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Log:
    """What the topics hold now. Only the decisions show events that could never get a label."""
    topics = settings.topics
    with closing(TopicReader(settings.kafka, (topics.outcomes, topics.decisions))) as reader:
        source = _Source(reader, vocabulary, key, since, advance)
        outcomes = source.columns(topics.outcomes, OUTCOMES, source.outcome_columns)
        decisions = source.columns(topics.decisions, DECISIONS, _decision_columns)
    if outcomes:
        outcomes = _latest(outcomes, outcomes["revision"])
        outcomes = _take(outcomes, ~np.isnan(outcomes["paid"]))
    if not outcomes or not len(outcomes["paid"]):
        whose = "" if key is None else f" of the key {key}"
        raise JobError(f"{topics.outcomes} has no outcome{whose} to estimate from")
    if (outcomes["weight"] != 1).any() or (decisions and (decisions["label_chance"] < 1).any()):
        return _selective_log(vocabulary, decisions, outcomes, topics.decisions)
    bandit = settings.feedback.kind == "bandit" or (outcomes["label"] < 0).any()
    return Log(
        vocabulary,
        "bandit" if bandit else "full",
        has_feedback=np.ones(len(outcomes["paid"]), bool),
        label_chance=np.ones(len(outcomes["paid"])),
        **{name: outcomes[name] for name in ("belief", "action", "probabilities", "label", "paid")},
    )


def _selective_log(
    vocabulary: Vocabulary, decisions: Columns, outcomes: Columns, topic: str
) -> Log:
    """The decisions up to the newest that has its label."""
    outcomes = _take(outcomes, outcomes["label"] >= 0)
    if not decisions or not np.isin(decisions["identity"], outcomes["identity"]).any():
        raise JobError(
            f"selective labels are weighed against all decisions, but {topic} has none of those "
            "that were labelled; keep that topic for longer than labels take"
        )
    decisions = _latest(decisions, decisions["time"])
    decisions = _take(decisions, decisions["time"] <= outcomes["time"].max())
    _, rows, outcome_rows = np.intersect1d(
        decisions["identity"], outcomes["identity"], assume_unique=True, return_indices=True
    )
    action, asked = decisions["action"], decisions["asked"]
    label, paid = np.full(len(action), NO_LABEL), np.full(len(action), np.nan)
    label[rows], paid[rows] = outcomes["label"][outcome_rows], outcomes["paid"][outcome_rows]
    # Labels that no audit asked for are not a random sample.
    label[~asked] = NO_LABEL
    has_feedback = label >= 0
    # Requested labels that have not come are assumed to be missing at random.
    actions = len(vocabulary.actions)
    answered = np.bincount(action, has_feedback, actions) / np.bincount(
        action, asked, actions
    ).clip(1)
    return Log(
        vocabulary,
        "selective",
        decisions["belief"],
        action,
        decisions["probabilities"],
        has_feedback,
        decisions["label_chance"] * answered[action],
        label,
        paid,
    )


@dataclass(frozen=True)
class _Source:
    reader: TopicReader
    vocabulary: Vocabulary
    key: str | None
    since: int | None
    advance: Callable[[int], None]

    def columns(
        self,
        topic: str,
        decoder: OutputDecoder[Output],
        own_columns: Callable[[Sequence[Output]], Columns],
    ) -> Columns:
        """Empty if the topic has no such message."""
        parts, skipped = [], 0
        for batch in self.reader.read_topic(topic, self.since):
            valid = [each for each in decoder.many(batch)[0] if _is_valid(each)]
            skipped += len(batch) - len(valid)
            # A fallback decision has no scores for a policy to act on.
            if wanted := [
                each for each in valid if each.scores and matches_key(self.key, each.key)
            ]:
                parts.append(self._shared_columns(wanted) | own_columns(wanted))
            self.advance(len(batch))
        if skipped:
            log.warning("%s messages in %s are not the job's and were skipped", skipped, topic)
        names = list(parts[0]) if parts else []
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in names}

    def outcome_columns(self, outcomes: Sequence[Outcome]) -> Columns:
        places = {name: at for at, name in enumerate(self.vocabulary.labels)} | {None: NO_LABEL}
        if unknown := {each.label for each in outcomes} - places.keys():
            raise _mismatch(f"the label {unknown.pop()}", self.vocabulary.labels)
        return {
            "identity": np.array([_identity(each.job, each) for each in outcomes]),
            "revision": np.array([each.revision for each in outcomes], np.float64),
            "label": np.array([places[each.label] for each in outcomes]),
            "paid": np.array([each.cost for each in outcomes], np.float64),
            "weight": np.array([each.weight for each in outcomes]),
        }

    def _shared_columns(self, messages: Sequence[Decision | Outcome]) -> Columns:
        actions = self.vocabulary.actions
        places = {name: at for at, name in enumerate(actions)}
        for each in messages:
            if each.probabilities.keys() != places.keys():
                raise _mismatch(f"the actions {', '.join(each.probabilities)}", actions)
        return {
            "time": np.array([each.time for each in messages]),
            "belief": self._beliefs([each.scores for each in messages]),
            "action": np.array([places[each.action] for each in messages]),
            "probabilities": np.array(
                [[each.probabilities[name] for name in actions] for each in messages]
            ),
        }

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


def _decision_columns(decisions: Sequence[Decision]) -> Columns:
    return {
        "identity": np.array([_identity(each.versions.job, each) for each in decisions]),
        "label_chance": np.array([each.label_chance for each in decisions]).clip(0, 1),
        "asked": np.array([each.audit or each.label_chance >= 1 for each in decisions]),
    }


def _is_valid(message: Decision | Outcome) -> bool:
    shares = [*message.scores, *message.probabilities.values()]
    return message.action in message.probabilities and min(shares) >= 0 and max(shares) <= 1 + 1e-6


def _identity(job: str, message: Decision | Outcome) -> int:
    return mmh3.hash64(msgspec.json.encode((job, message.key, message.id, message.time)))[0]


def _mismatch(found: str, known: Sequence[str]) -> JobError:
    return JobError(
        f"the job wrote {found}, but the settings have {', '.join(known)}; "
        "give the job's --config and --models, or start later with --since"
    )


def _latest(columns: Columns, rank: Array) -> Columns:
    """One row per event, its highest ranked, in time order. A restart repeats some messages."""
    order = np.lexsort((rank, columns["identity"], columns["time"]))
    identity = columns["identity"][order]
    return _take(columns, order[np.append(identity[1:] != identity[:-1], True)])


def _take(columns: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
