"""Settings and models, checked against each other and resolved into what an engine needs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from flows.errors import JobError
from flows.settings.loading import suggestion
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.arrays import Bools, Ints
from learners.batch import NO_LABEL
from learners.classifiers.scorer import Scorer, load_scorer
from learners.costs import CostModel
from learners.engine.config import EngineConfig, LedgerLimits, PolicySpec, digest
from learners.engine.inputs import Events, Scores
from learners.engine.policy import needs_labels
from learners.engine.scoring import score
from learners.guards.stack import GuardOptions
from learners.problem import Problem
from learners.registry import build_learner, learner_class, option_names
from producers.messages.times import duration
from producers.tables.chunks import FeatureSpec

PRECOMPUTED = "precomputed"
"""The models' version where events carry their scores."""

DECIDING_SECTIONS = ("decisions", "costs", "learner", "feedback", "ledger", "guards")
"""With the models, these settings fix every decision."""

_ALWAYS_IN_DIGEST = {
    "decisions": ("labels", "actions", "contexts", "fallback", "seed"),
    "costs": ("false_positive", "false_negative", "matrix"),
    "feedback": ("kind", "audit", "labelled_actions"),
    "ledger": (
        *("label_window", "early_window", "assume_label", "assume_after"),
        *("max_entries", "max_keys", "max_clock_jump"),
    ),
    "guards": ("shadow", "freeze", "allow_below", "block_above", "max_fpr", "capacity_per_hour"),
}
"""The settings of version 0.1.0. Never add to these: digests are on topics and in checkpoints.

Any other setting counts only where it differs from its default, so that default must decide as
the versions without the setting did.
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """Settings and models that fit each other, and what follows from them."""

    settings: Settings
    scorer: Scorer | None
    vocabulary: Vocabulary
    engine: EngineConfig
    fallback: int | None
    """The action for an event that cannot be scored."""

    @property
    def problem(self) -> Problem:
        return self.engine.problem

    @property
    def learner(self) -> str:
        return self.engine.policy.learner

    @property
    def models_version(self) -> str:
        return self.engine.policy.models_version

    @property
    def infers_classifiers(self) -> bool:
        """Neither models nor a setting tell how many classifiers' scores an event carries."""
        return not self.scorer and not self.settings.models.precomputed

    @property
    def scores_per_model(self) -> int:
        return 1 if self.problem.labels == 2 else self.problem.labels

    @property
    def score_width(self) -> int:
        """How many numbers an event's `scores` has."""
        return self.problem.models * self.scores_per_model

    @cached_property
    def deciding_settings(self) -> dict[str, Any]:
        """The settings that shape decisions, with what was inferred written out."""
        chosen = {name: _in_digest(self.settings, name) for name in DECIDING_SECTIONS}
        chosen["decisions"] |= {
            "labels": self.vocabulary.labels,
            "actions": self.vocabulary.actions,
        }
        chosen["learner"] = {"name": self.learner} | self.engine.policy.options
        chosen["models"] = {
            "precomputed": None if self.scorer else self.problem.models,
            "leaf_model": self.settings.models.leaf_model,
        }
        return {name: values for name, values in chosen.items() if values}

    @cached_property
    def settings_version(self) -> str:
        return digest(self.deciding_settings)

    def score(self, events: Events) -> Scores:
        return score(self.scorer, self.problem, events)

    def context_indices(self, values: Sequence[str | int | None]) -> Ints:
        """Values that the settings do not list share the last context."""
        known = {value: index for index, value in enumerate(self.engine.policy.contexts)}
        if not known:
            return np.zeros(len(values), np.int64)
        return np.array([known.get(str(value), len(known)) for value in values], np.int64)

    def with_precomputed(self, models: int) -> "Setup":
        """For events that carry the scores of this many classifiers."""
        section = replace(self.settings.models, precomputed=models)
        return resolve_setup(replace(self.settings, models=section), None)


def _in_digest(settings: Settings, name: str) -> dict[str, Any]:
    section, always = getattr(settings, name), _ALWAYS_IN_DIGEST.get(name, ())
    defaults = msgspec.to_builtins(type(section)())
    values = msgspec.to_builtins(section).items()
    return {key: value for key, value in values if key in always or value != defaults.get(key)}


def _plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so it is kept as text, which options are converted from anyway."""
    return {
        name: str(value) if isinstance(value, float) and not np.isfinite(value) else value
        for name, value in options.items()
    }


def load_models(settings: Settings) -> Scorer | None:
    models = settings.models
    if models.path is None:
        return None
    return load_scorer(Path(models.path), leaf_model=models.leaf_model, threads=models.threads)


def wanted_features(scorer: Scorer | None) -> FeatureSpec | None:
    return FeatureSpec(scorer.width, scorer.feature_names, scorer.categories) if scorer else None


def load_setup(settings: Settings) -> Setup:
    return resolve_setup(settings, load_models(settings))


def resolve_setup(settings: Settings, scorer: Scorer | None) -> Setup:
    classes = scorer.class_names or tuple(map(str, range(scorer.classes))) if scorer else None
    vocabulary = load_vocabulary(settings, classes)
    problem = Problem(
        costs=CostModel(vocabulary.costs),
        models=len(scorer.names) if scorer else settings.models.precomputed or 1,
        leaves=scorer.leaves if scorer else None,
        contexts=len(settings.decisions.contexts) + 1,
        feedback=settings.feedback.kind,
    )
    options = dict(settings.learner)
    name = _learner_name(options.pop("name", None), problem)
    check_learner_options(options, [name])
    build_learner(name, problem, options)
    version = scorer.version if scorer else PRECOMPUTED
    contexts = [str(value) for value in settings.decisions.contexts]
    engine = EngineConfig(
        problem,
        PolicySpec(
            version, problem.models, problem.leaves, contexts, name, _plain_options(options)
        ),
        guards=_guard_options(settings, vocabulary),
        freeze=settings.guards.freeze,
        audit=settings.feedback.audit,
        ledger=_ledger_limits(settings, vocabulary),
        labelled_actions=_labelled_actions(settings, vocabulary),
        max_keys=settings.ledger.max_keys,
        max_clock_jump=duration(settings.ledger.max_clock_jump),
        seed=settings.decisions.seed,
    )
    named = settings.decisions.fallback
    fallback = None if named is None else vocabulary.action_index(named, "decisions.fallback")
    return Setup(settings, scorer, vocabulary, engine, fallback)


def check_streaming(setup: Setup) -> None:
    if learner_class(setup.learner).backtest_only:
        raise JobError(f"learner {setup.learner} runs only in backtest")


def check_learner_options(options: dict[str, Any], learners: Sequence[str]) -> None:
    known = {option for name in learners for option in option_names(name)}
    for option in options.keys() - known - {"name"}:
        hint = suggestion(option, known) or f"; it has {', '.join(sorted(known)) or 'none'}"
        raise JobError(f"setting learner.{option} is no option of {' or '.join(learners)}{hint}")


def _learner_name(named: object, problem: Problem) -> str:
    name = "adaptive" if named is None else str(named).lower()
    if problem.feedback != "bandit" or not needs_labels(name):
        return name
    if problem.costs.reveals_labels:
        if named is None:
            log.info("Each cost gives its label away, so adaptive learns from those labels.")
        return name
    if named is None:
        log.info("The costs do not give the labels away, so the learner is exp4s.")
        return "exp4s"
    raise JobError(
        f"learner {name} needs labels, and under these costs bandit feedback does not give "
        "them away; choose exp4s, ada-greedy, ada-iltcb or corral"
    )


def _guard_options(settings: Settings, vocabulary: Vocabulary) -> GuardOptions:
    given = settings.guards
    kind, audit = settings.feedback.kind, settings.feedback.audit
    if given.max_fpr and (kind == "bandit" or (kind == "selective" and not audit)):
        raise JobError("--max-fpr needs labels of allowed events: full feedback, or an --audit")
    return GuardOptions(
        shadow=given.shadow,
        allow_below=given.allow_below,
        block_above=given.block_above,
        max_fpr=given.max_fpr,
        capacity_per_hour={
            vocabulary.action_index(action, "guards.capacity_per_hour"): capacity
            for action, capacity in given.capacity_per_hour.items()
        },
    )


def _ledger_limits(settings: Settings, vocabulary: Vocabulary) -> LedgerLimits:
    given = settings.ledger
    return LedgerLimits(
        label_window=duration(given.label_window),
        early_window=duration(given.early_window),
        assume_after=duration(given.assume_after or "0"),
        assumed_label=_assumed_label(settings, vocabulary),
        max_entries=given.max_entries,
        max_early_labels=given.max_early_labels or given.max_entries,
    )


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


def _labelled_actions(settings: Settings, vocabulary: Vocabulary) -> Bools:
    feedback = settings.feedback
    labelled = np.ones(len(vocabulary.actions), bool)
    if feedback.kind != "selective":
        if feedback.audit:
            raise JobError("an audit is for selective feedback: add --feedback selective")
        return labelled
    labelled[:] = False
    for action in feedback.labelled_actions or vocabulary.actions[1:]:
        labelled[vocabulary.action_index(action, "feedback.labelled_actions")] = True
    return labelled
