"""The outcomes topic as a log, joined with the decisions topic for what only that has."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from flows.errors import JobError
from flows.estimates.job_costs import LoggedCosts
from flows.estimates.log import Log, Sides, immature_note, logged_fields
from flows.estimates.topic_columns import ColumnReader, Columns, latest, take
from flows.kafka.topic_reader import TopicReader
from flows.settings.formulas import formulas_of
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.arrays import Bools
from learners.batch import NO_LABEL
from learners.problem import FeedbackKind


def topic_log(
    settings: Settings,
    vocabulary: Vocabulary,
    key: str | None = None,
    since: int | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Log:
    """What the topics hold now. Only the decisions show events that could never get a label."""
    topics = settings.topics
    source = ColumnReader(vocabulary, key, advance, settings.schema_registry)
    with closing(TopicReader(settings.kafka, (topics.outcomes, topics.decisions))) as reader:
        outcomes = source.outcomes(topics.outcomes, reader.read_topic(topics.outcomes, since))
        decisions = source.decisions(topics.decisions, reader.read_topic(topics.decisions, since))
    if outcomes:
        outcomes = latest(outcomes, outcomes["revision"])
        outcomes = take(outcomes, ~np.isnan(outcomes["paid"]))
    if decisions:
        decisions = latest(decisions, -decisions["place"])
    chargebacks = source.signs.chargebacks or settings.feedback.kind == "chargeback"
    if not (outcomes and len(outcomes["paid"])) and not (chargebacks and decisions):
        whose = "" if key is None else f" of the key {key}"
        raise JobError(f"{topics.outcomes} has no outcome{whose} to estimate from")
    notes = list[str]()
    feedback: FeedbackKind
    if chargebacks:
        feedback, events = "chargeback", _mature(source, decisions, outcomes, settings, notes)
    elif (outcomes["weight"] != 1).any() or (decisions and (decisions["label_chance"] < 1).any()):
        feedback, events = (
            "selective",
            _selective(vocabulary, decisions, outcomes, topics.decisions),
        )
    else:
        bandit = settings.feedback.kind == "bandit" or (outcomes["label"] < 0).any()
        feedback, events = "bandit" if bandit else "full", _answered(decisions, outcomes)
    return _priced(settings, source, feedback, events, notes)


def _copy(events: Columns, others: Columns, *names: str) -> None:
    """Overwrite these columns of the events that `others` has too."""
    if others:
        _, rows, theirs = np.intersect1d(
            events["identity"], others["identity"], assume_unique=True, return_indices=True
        )
        for name in names:
            events[name][rows] = others[name][theirs]


def _answered(decisions: Columns, outcomes: Columns) -> Columns:
    count, fields = len(outcomes["paid"]), decisions["amounts"].shape[1] if decisions else 0
    events = outcomes | {
        "amounts": np.full((count, fields), np.nan),
        "has_feedback": np.ones(count, bool),
        "label_chance": np.ones(count),
    }
    _copy(events, decisions, "amounts", "proposed_baseline")
    return events


def _joined(vocabulary: Vocabulary, decisions: Columns, outcomes: Columns) -> Columns:
    count = len(decisions["action"])
    answers = {
        "label": np.full(count, NO_LABEL),
        "held_back": np.full(count, vocabulary.costs.allow),
        "paid": np.full(count, np.nan),
        "loss": np.full(count, np.nan),
        "limited_cost": np.full(count, np.nan),
        "costs": np.full((count, len(vocabulary.actions)), np.nan),
    }
    events = decisions | answers
    _copy(events, outcomes, *answers)
    # Labels that no audit or holdout asked for are not a random sample.
    events["label"][~events["asked"]] = NO_LABEL
    return events | {"has_feedback": events["label"] >= 0}


def _selective(
    vocabulary: Vocabulary, decisions: Columns, outcomes: Columns, topic: str
) -> Columns:
    """The decisions up to the newest that has its label."""
    outcomes = take(outcomes, outcomes["label"] >= 0)
    if not decisions or not np.isin(decisions["identity"], outcomes["identity"]).any():
        raise JobError(
            f"selective labels are weighed against all decisions, but {topic} has none of those "
            "that were labelled; keep that topic for longer than labels take"
        )
    decisions = take(decisions, decisions["time"] <= outcomes["time"].max())
    events = _joined(vocabulary, decisions, outcomes)
    # Requested labels that have not come are assumed to be missing at random.
    came, asked = (
        np.bincount(events["action"], events[name], len(vocabulary.actions))
        for name in ("has_feedback", "asked")
    )
    events["label_chance"] *= (came / asked.clip(1))[events["action"]]
    return events


def _mature(
    source: ColumnReader,
    decisions: Columns,
    outcomes: Columns,
    settings: Settings,
    notes: list[str],
) -> Columns:
    """Each partition's decisions up to the last whose silence the job took for a negative."""
    if not decisions or (source.assumed and not source.newest_assumed):
        raise JobError(
            f"the holdout is weighed against all blocks, but {settings.topics.decisions} has no "
            "decision that is mature; keep that topic, and any --since, longer than --mature-after"
        )
    mature = np.zeros(len(decisions["place"]), bool)
    for partition, place in source.newest_assumed.items():
        mature |= (decisions["partition"] == partition) & (decisions["place"] <= place)
    notes += immature_note(int((~mature).sum()))
    return _joined(source.vocabulary, take(decisions, mature), outcomes)


def _priced(
    settings: Settings,
    source: ColumnReader,
    feedback: FeedbackKind,
    events: Columns,
    notes: list[str],
) -> Log:
    """Costs that the settings leave out are the job's, as its outcomes show them."""
    vocabulary, given = source.vocabulary, settings.costs
    # Of fields that came or went with a change of settings, those of the newest event.
    has = ~np.isnan(events["amounts"])
    newest = np.asarray(has[has.any(axis=1)][-1:].any(axis=0))
    fields = [name for name, kept in zip(source.fields, newest, strict=True) if kept]
    fields = list(dict.fromkeys([*fields, *logged_fields(vocabulary, source.fields)]))
    events["amounts"] = events["amounts"][:, [source.fields.index(name) for name in fields]]
    events = take(events, _with_amounts(events, settings.topics.decisions, notes))
    rows = np.flatnonzero(~np.isnan(events["limited_cost"]))
    rows = rows[events["proposed_baseline"][rows] != events["baseline"][rows]]
    events["costs"][rows, events["proposed_baseline"][rows]] = events["limited_cost"][rows]
    logged = LoggedCosts(events["label"], events["costs"], fields, events["amounts"])
    if given.matrix is None:
        own, unseen = logged.formulas(vocabulary.costs.fixed)
        matrix = tuple(map(tuple, formulas_of(own)))
        settings = replace(settings, costs=replace(given, matrix=matrix))
        vocabulary = load_vocabulary(settings, vocabulary.labels)
        if (events["label"] >= 0).any():
            notes += _cost_notes(settings, vocabulary, unseen)
    amounts = events["amounts"][:, list(map(fields.index, logged_fields(vocabulary, fields)))]
    matrices = vocabulary.costs.matrices(amounts)
    matrices = np.broadcast_to(matrices, (len(amounts), *matrices.shape[1:]))
    labels = events["label"]
    real = logged.real_losses(matrices[np.arange(len(amounts)), labels])
    real = vocabulary.costs.with_real_losses(real, labels, events["action"], events["loss"])
    named = "belief", "action", "probabilities", "has_feedback", "label_chance", "label", "paid"
    return Log(
        vocabulary,
        feedback,
        **{name: events[name] for name in named},
        sides=Sides._make(events[name] for name in Sides._fields),
        amounts=amounts,
        real_costs=real,
        score_range=settings.models.score_ends,
        notes=tuple(notes),
    )


def _with_amounts(events: Columns, topic: str, notes: list[str]) -> Bools:
    complete = np.asarray((events["amounts"] >= 0).all(axis=1))
    if lacking := np.count_nonzero(~complete):
        if not complete.any():
            raise JobError(
                f"costs by event need the amounts of the labelled events, which {topic} does not "
                "have; keep that topic for longer than labels take"
            )
        notes.append(f"{lacking:,} events are left out, as {topic} does not have their amounts.")
    return complete


def _cost_notes(settings: Settings, vocabulary: Vocabulary, unseen: Bools) -> Iterator[str]:
    given, cells = settings.costs, formulas_of(vocabulary.costs)
    harmless, allow, _, (block, *_) = vocabulary.costs.roles
    mistakes = (
        ("false positive", "--fp-cost", given.false_positive, harmless, block),
        ("false negative", "--fn-cost", given.false_negative, 1 - harmless, allow),
    )
    if len(vocabulary.labels) == 2:
        for name, flag, cost, label, action in mistakes:
            shown = cells[label][action]
            shown = shown if isinstance(shown, str) else f"{shown:g}"
            if cost is None and unseen[label, action]:
                yield f"No outcome shows the cost of a {name}, so it is 1: give {flag}."
            elif cost is None and shown != "1":
                yield f"By the outcomes, a {name} costs {shown}."
    elif count := np.count_nonzero(unseen):
        yield (
            f"No outcome shows {count:,} of the {unseen.size:,} costs, so there a mistake is taken "
            "to cost 1: give the job's --config."
        )
