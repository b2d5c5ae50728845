"""Settings and models, checked against each other and resolved into what an engine needs."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from flows.errors import JobError
from flows.settings.feedback import check_feedback, feedback_warnings, ledger_limits, sampling
from flows.settings.loading import suggestion
from flows.settings.misreading import misreading, uses_of_roles
from flows.settings.models import load_with
from flows.settings.outside import OutsideScores
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.arrays import Floats, Ints
from learners.categories import has_stand_ins, stand_in
from learners.classifiers.scorer import Scorer
from learners.classifiers.scorers import Scorers
from learners.engine.config import EngineConfig, PolicySpec, digest
from learners.engine.inputs import NO_BASELINE, NO_SUCH_ACTION, Events, Scores
from learners.engine.policy import needs_labels
from learners.engine.scoring import score, with_others
from learners.features import FeatureSet
from learners.guards.stack import GuardOptions
from learners.problem import Lineup, Problem
from learners.registry import SHARING, build_learner, learner_class, option_names
from learners.retraining.store import Retention
from producers.messages.formats import comparable_name
from producers.messages.times import duration
from producers.tables.chunks import FeatureSpec

PRECOMPUTED = "precomputed"
"""The models' version where events carry their scores."""

DEFAULT_MAX_KEYS = {False: 10_000, True: 1_000_000}
"""By whether they learn together."""

_MAX_MEGABYTES = 4000
_MOST_CLASSIFIERS = 1000

DECIDING_SECTIONS = ("decisions", "costs", "learner", "feedback", "ledger", "guards", "retrain")
"""With the models, these settings fix every decision and all that is stored."""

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
    scorers: Scorers | None
    vocabulary: Vocabulary
    engine: EngineConfig
    fallback: int | None
    """The action for an event that cannot be scored."""
    lineup_number: int = 0
    """In a job, it rises with each change of models."""

    @property
    def scorer(self) -> Scorer | None:
        """The deployed models."""
        return self.scorers.deployed if self.scorers else None

    @property
    def features(self) -> FeatureSet | None:
        """Of an event's row, from which each set of models takes its own."""
        return self.scorers.features if self.scorers else None

    @property
    def takes_lineups(self) -> bool:
        return bool(self.problem.leaves) and learner_class(self.learner).takes_lineups

    @property
    def retrains(self) -> bool:
        return self.settings.retrain.enabled and self.takes_lineups and not self.engine.freeze

    @property
    def needs_reviews(self) -> bool:
        """Whether its models can change without a swap."""
        return self.retrains or bool(self.problem.lineup.earlier)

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
    def infers_outside(self) -> bool:
        """No setting tells how many classifiers' scores an event carries beside its features."""
        return bool(self.scorer) and self.settings.models.precomputed is None

    @cached_property
    def outside(self) -> OutsideScores:
        models = (
            self.settings.models if self.scorer else replace(self.settings.models, precomputed=0)
        )
        return OutsideScores(models, self.problem.labels, self.learner)

    @property
    def shares(self) -> bool:
        """Whether the keys of the learner in force learn together."""
        return self.problem.shared and self.learner in SHARING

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
        chosen["costs"].pop("currency", None)
        chosen["decisions"].pop("sharing", None)
        chosen["decisions"] |= {"sharing": "shared"} if self.problem.shared else {}
        chosen["ledger"]["max_keys"] = self.engine.max_keys
        chosen["learner"] = {"name": self.learner} | self.engine.policy.options
        chosen["models"] = {
            "precomputed": self.problem.outside or None if self.scorer else self.problem.models,
            "leaf_model": self.settings.models.leaf_model,
        }
        for name in ("score_range", "categories"):
            if value := getattr(self.settings.models, name):
                chosen["models"][name] = value
        chosen |= self.settings.mappings
        return {name: values for name, values in chosen.items() if values}

    @cached_property
    def settings_version(self) -> str:
        return digest(self.deciding_settings)

    def classifiers_of(self, width: int) -> int:
        """How many give an event so many scores. Without models, there is at least one."""
        return min(max(width // self.scores_per_model, int(not self.scorer)), _MOST_CLASSIFIERS)

    def score(self, events: Events) -> Scores:
        return self.with_others(events, score(self.scorers, self.problem, events))

    def with_others(self, events: Events, scores: Scores) -> Scores:
        return with_others(self.scorers, self.engine, events, scores) if self.scorers else scores

    @cached_property
    def needs_only_features(self) -> bool:
        """The deployed models' scores are all that an engine needs of an event's features."""
        problem, others = self.problem, not self.scorers or self.scorers.others
        return not (others or self.needs_reviews or problem.outside or problem.costs.fields)

    @cached_property
    def no_context(self) -> int:
        return self.context_indices([None]).item()

    @cached_property
    def no_source(self) -> int:
        """The rank of a label that names none."""
        return self.source_ranks([None]).item()

    def context_indices(self, values: Sequence[str | int | None]) -> Ints:
        """Values that the settings do not list share the last context."""
        if not (contexts := self.engine.policy.contexts):
            return np.zeros(len(values), np.int64)
        known = {value: index for index, value in enumerate(contexts)}
        return np.array([known.get(str(value), len(known)) for value in values], np.int64)

    def probabilities(self, scores: Floats) -> Floats:
        """From the scores that events carry, which may be on another scale."""
        low, high = self.settings.models.score_ends
        return (scores - low) / (high - low)

    def baseline_indices(self, values: Sequence[object]) -> Ints | None:
        """None if no event names an action."""
        if values.count(None) == len(values):
            return None
        found = (
            NO_BASELINE if one in (None, "") else self.vocabulary.find_action(one) for one in values
        )
        return np.array([NO_SUCH_ACTION if one is None else one for one in found], np.int64)

    def source_ranks(self, sources: Sequence[object]) -> Ints:
        """Zero for a source that is not listed. With chargebacks, a label without one is one."""
        if not (given := self.settings.feedback).precedence:
            return np.zeros(len(sources), np.int64)
        ranks = {comparable_name(name): n for n, name in enumerate(given.precedence[::-1], 1)}
        unnamed = "chargeback" if given.kind == "chargeback" else ""
        texts = [unnamed if source in (None, "") else str(source) for source in sources]
        known = {text: ranks.get(comparable_name(text), 0) for text in set(texts)}
        return np.fromiter(map(known.__getitem__, texts), np.int64, len(texts))

    def warnings(self, partitions: int) -> list[str]:
        """Of settings that work, but may well not do what was meant."""
        found = list(misreading(self.vocabulary, uses_of_roles(self.settings, self.vocabulary)))
        found += feedback_warnings(self.settings, self.vocabulary)
        if self.settings.decisions.sharing == "shared" and not self.shares:
            found.append(f"The keys of {self.learner} learn apart: only adaptive can share.")
        for action, places in self.settings.guards.shared_capacity_per_hour.items():
            if 0 < places < partitions:
                found.append(
                    f"The shared capacity of {action} is {places} an hour for {partitions} "
                    "partitions, so some partitions have no place. Use fewer partitions."
                )
        return found

    def under_rules(self, rules: int) -> "Setup":
        """To decide as the version that wrote a checkpoint did."""
        return dataclasses.replace(self, engine=self.engine.under_rules(rules))

    def keeping(self, shared: bool) -> "Setup":
        """With the sharing that a state has, unless the user has asked for either."""
        if self.settings.decisions.sharing or shared:
            return self
        section = replace(self.settings.decisions, sharing="none")
        return resolve_setup(
            replace(self.settings, decisions=section), self.scorers, self.vocabulary.labels
        )

    def with_models(
        self,
        new: Scorer,
        earlier: Sequence[Scorer] = (),
        challenger: Scorer | None = None,
        former: Sequence[FeatureSet] = (),
    ) -> "Setup":
        """Under the same settings and names. Raises if the models do not fit those."""
        features = self.scorers.given_features if self.scorers else None
        scorers = Scorers(new, earlier, challenger, former, features)
        labels = self.vocabulary.labels
        if new.classes not in (len(labels), self.scorer and self.scorer.classes):
            raise JobError(f"the models have {new.classes} classes, but the job has {len(labels)}")
        settings = replace(self.settings, learner=self.settings.learner | {"name": self.learner})
        return resolve_setup(settings, scorers, labels)

    def with_precomputed(self, models: int) -> "Setup":
        """For events that carry the scores of this many classifiers, beside any features."""
        if not models:
            return self
        settings = replace(self.settings, models=replace(self.settings.models, precomputed=models))
        setup = resolve_setup(
            settings, self.scorers, self.vocabulary.labels if self.scorer else None
        )
        return dataclasses.replace(setup, lineup_number=self.lineup_number)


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
    return None if models.path is None else load_with(models, models.path)


def wanted_features(features: FeatureSet | None) -> FeatureSpec | None:
    if not features:
        return None
    hashed = {at: stand_in for at, values in features.categories.items() if has_stand_ins(values)}
    return FeatureSpec(features.width, features.names, features.categories, hashed)


def load_setup(settings: Settings) -> Setup:
    return resolve_setup(settings, load_models(settings))


def resolve_setup(
    settings: Settings, models: Scorer | Scorers | None, classes: tuple[str, ...] | None = None
) -> Setup:
    """`classes` stand in for the names that the models give to theirs."""
    scorers = Scorers(models) if isinstance(models, Scorer) else models
    if scorer := scorers.deployed if scorers else None:
        classes = classes or scorer.class_names or tuple(map(str, range(scorer.classes)))
    vocabulary = load_vocabulary(settings, classes)
    problem = Problem(
        costs=vocabulary.costs,
        models=len(scorer.names) if scorer else settings.models.precomputed or 1,
        leaves=scorer.leaves if scorer else None,
        contexts=len(settings.decisions.contexts) + 1,
        feedback=settings.feedback.kind,
        shared=settings.decisions.sharing != "none",
        lineup=scorers.lineup if scorers else Lineup(),
    )
    check_feedback(settings, vocabulary)
    options = dict(settings.learner)
    name = _learner_name(options.pop("name", None), problem)
    check_learner_options(options, [name])
    if scorer and learner_class(name).takes_outside_scores:
        problem = dataclasses.replace(problem, outside=settings.models.precomputed or 0)
    build_learner(name, problem, options)
    version = scorer.version if scorer else PRECOMPUTED
    contexts = [str(value) for value in settings.decisions.contexts]
    limits, shares = ledger_limits(settings, vocabulary), problem.shared and name in SHARING
    spec = version, problem.models, problem.leaves, contexts, name, _plain_options(options)
    engine = EngineConfig(
        problem,
        PolicySpec(*spec, problem.lineup, problem.outside),
        guards=_guard_options(settings, vocabulary),
        freeze=settings.guards.freeze,
        ledger=limits,
        sampling=sampling(settings, vocabulary),
        max_keys=settings.ledger.max_keys or DEFAULT_MAX_KEYS[shares],
        min_key_idle=0 if shares else limits.label_window,
        max_clock_jump=duration(settings.ledger.max_clock_jump),
        seed=settings.decisions.seed,
        baseline_threshold=_baseline_threshold(settings, problem.labels),
        max_amount=settings.costs.max_amount,
        retention=_retention(settings, scorer, name),
        matches_by_id=settings.matches_by_id,
    )
    named = settings.decisions.fallback
    fallback = None if named is None else vocabulary.action_index(named, "decisions.fallback")
    return Setup(settings, scorers, vocabulary, engine, fallback)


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


def _retention(settings: Settings, scorer: Scorer | None, learner: str) -> Retention:
    given = settings.retrain
    if (keeps := given.enabled or given.keep_features) and not scorer:
        raise JobError("--retrain and --keep-features need --models, to know the events' features")
    if given.enabled and not (learner_class(learner).takes_lineups and scorer and scorer.leaves):
        raise JobError(
            "--retrain needs the learner adaptive, and a model with leaves; to train on the "
            "labels yourself, give --keep-features instead and use `boltzflow export`"
        )
    features = scorer.features if scorer and keeps else None
    return Retention(
        features, (given.max_megabytes or _MAX_MEGABYTES) * 10**6, duration(given.max_age)
    )


def _guard_options(settings: Settings, vocabulary: Vocabulary) -> GuardOptions:
    given = settings.guards

    def by_index(setting: str) -> dict[int, int]:
        named = getattr(given, setting).items()
        return {vocabulary.action_index(name, f"guards.{setting}"): most for name, most in named}

    return GuardOptions(
        shadow=given.shadow,
        allow_below=given.allow_below,
        block_above=given.block_above,
        max_fpr=given.max_fpr,
        capacity_per_hour=by_index("capacity_per_hour"),
        shared_capacity_per_hour=by_index("shared_capacity_per_hour"),
    )


def _baseline_threshold(settings: Settings, labels: int) -> float | None:
    """As a probability."""
    threshold, (low, high) = settings.decisions.baseline_threshold, settings.models.score_ends
    if low == high or (settings.models.score_range and labels > 2):
        raise JobError("setting models.score_range needs two different ends, and two labels")
    if threshold is not None and not min(low, high) <= threshold <= max(low, high):
        raise JobError(
            f"--baseline-threshold {threshold:g} is outside the scores' range, {low:g} to "
            f"{high:g}; if they have another, name it as in --score-range 0..999"
        )
    return None if threshold is None else (threshold - low) / (high - low)
