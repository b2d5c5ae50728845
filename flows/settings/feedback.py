"""What the feedback settings mean for the ledger and for sampling, and which are a mistake."""

from collections.abc import Iterator

import numpy as np

from flows.errors import JobError
from flows.settings.tree import FeedbackSettings, LedgerSettings, Settings
from flows.settings.vocabulary import Vocabulary
from learners.batch import NO_LABEL
from learners.engine.config import LedgerLimits, Sampling
from producers.messages.formats import comparable_name
from producers.messages.times import duration

_FOR_CHARGEBACKS = "mature_after", "holdout", "holdout_cap", "holdout_field"


def check_feedback(settings: Settings, vocabulary: Vocabulary) -> None:
    given, kind = settings.feedback, settings.feedback.kind
    if given.audit and kind != "selective":
        advice = "give a --holdout" if kind == "chargeback" else "add --feedback selective"
        raise JobError(f"an audit is for selective feedback: {advice}")
    for name in _FOR_CHARGEBACKS if kind != "chargeback" else ():
        if getattr(given, name) != getattr(FeedbackSettings(), name):
            raise JobError(f"setting feedback.{name} is for chargebacks: add --feedback chargeback")
    if settings.guards.max_fpr and _blocks_stay_unknown(settings, vocabulary):
        raise JobError("--max-fpr needs labels of blocked events: add a --holdout")
    if settings.guards.max_fpr and (kind == "bandit" or (kind == "selective" and not given.audit)):
        raise JobError("--max-fpr needs labels of allowed events: full feedback, or an --audit")


def ledger_limits(settings: Settings, vocabulary: Vocabulary) -> LedgerLimits:
    given = settings.ledger
    limits = LedgerLimits(
        label_window=duration(given.label_window),
        early_window=duration(given.early_window),
        assume_after=duration(given.assume_after or "0"),
        assumed_label=NO_LABEL,
        max_entries=given.max_entries,
        max_early_labels=given.max_early_labels or given.max_entries,
    )
    if settings.feedback.kind == "chargeback":
        return _until_mature(limits._replace(assumed_label=vocabulary.costs.harmless), settings)
    return limits._replace(assumed_label=_assumed_label(settings, vocabulary))


def sampling(settings: Settings, vocabulary: Vocabulary) -> Sampling:
    given, costs = settings.feedback, vocabulary.costs
    if given.kind not in ("selective", "chargeback"):
        return Sampling(np.ones(len(vocabulary.actions), bool), 0.0)
    numbers = np.arange(len(vocabulary.actions))
    labelled = numbers != costs.allow if given.kind == "selective" else ~costs.blocks
    if named := given.labelled_actions:
        places = [vocabulary.action_index(action, "feedback.labelled_actions") for action in named]
        labelled = np.isin(numbers, places)
    if given.kind == "selective":
        return Sampling(labelled, given.audit)
    cap = None
    if given.holdout_cap is not None:
        fields = list(map(comparable_name, costs.fields))
        cap = fields.index(comparable_name(vocabulary.capped_field or "")), given.holdout_cap
    return Sampling(labelled | (numbers == costs.allow), given.holdout, cap)


def feedback_warnings(settings: Settings, vocabulary: Vocabulary) -> Iterator[str]:
    assumed = settings.ledger.assume_label
    if assumed is not None and vocabulary.label_index(assumed) == vocabulary.costs.harmless:
        yield (
            "ledger.assume_label also takes a blocked event's silence for a negative. If blocked "
            "events get no label, every catch counts as a false alarm: then use --feedback "
            "chargeback with --mature-after in its place."
        )
    if _blocks_stay_unknown(settings, vocabulary):
        yield (
            "Blocked events get no chargeback and there is no holdout, so a live job's saving "
            "cannot be known, and a wrong block is never unlearned. Try --holdout 0.01."
        )


def _blocks_stay_unknown(settings: Settings, vocabulary: Vocabulary) -> bool:
    """With chargebacks: no holdout lets any through, and no analyst labels them."""
    if settings.feedback.kind != "chargeback" or settings.feedback.holdout:
        return False
    return not sampling(settings, vocabulary).labelled_actions[vocabulary.costs.blocks].all()


def _until_mature(limits: LedgerLimits, settings: Settings) -> LedgerLimits:
    ledger, mature = settings.ledger, duration(settings.feedback.mature_after)
    if ledger.assume_label is not None or ledger.assume_after is not None:
        raise JobError(
            "with chargebacks, --mature-after says when silence means negative: remove the "
            "settings ledger.assume_label and ledger.assume_after"
        )
    window = limits.label_window
    if ledger.label_window == LedgerSettings().label_window:
        # Room for a late chargeback to correct the assumed label.
        window = max(window, mature + mature // 3)
    if window <= mature:
        raise JobError("setting feedback.mature_after must be shorter than ledger.label_window")
    return limits._replace(label_window=window, assume_after=mature, assumes_only_allowed=True)


def _assumed_label(settings: Settings, vocabulary: Vocabulary) -> int:
    ledger = settings.ledger
    if ledger.assume_label is None and ledger.assume_after is None:
        return NO_LABEL
    if ledger.assume_label is None or ledger.assume_after is None:
        raise JobError("settings ledger.assume_label and ledger.assume_after go together")
    if duration(ledger.assume_after) >= duration(ledger.label_window):
        raise JobError("setting ledger.assume_after must be shorter than ledger.label_window")
    if (label := vocabulary.label_index(ledger.assume_label)) is None:
        raise JobError(f"setting ledger.assume_label must be one of {', '.join(vocabulary.labels)}")
    return label
