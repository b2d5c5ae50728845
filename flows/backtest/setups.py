"""The set-up of each learner in a backtest, with what the table can tell filled in."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from flows.amounts import other_fields
from flows.errors import JobError
from flows.settings.setup import Setup, check_learner_options, resolve_setup
from flows.settings.tree import DecisionSettings, RetrainSettings, Settings
from flows.settings.vocabulary import load_vocabulary
from learners.classifiers.scorers import Scorers
from learners.errors import LearnerError
from learners.features import FeatureSet
from learners.registry import option_names
from producers.tables.reader import Table

REFERENCE = "boltzmann"
"""The paper's learner, which every report shows."""
WITHOUT_RETRAINING = "no-retraining"


def cost_columns(settings: Settings, features: FeatureSet | None) -> list[str]:
    """The costs' fields that need a column. The table has yet to tell its labels and actions."""
    costs = settings.costs
    if not costs.matrix:
        settings = replace(settings, decisions=DecisionSettings())
    else:
        actions = tuple(map(str, range(len(costs.matrix[0]))))
        settings = replace(settings, decisions=DecisionSettings(actions=actions))
    try:
        return other_fields(load_vocabulary(settings, None).costs, features)
    except JobError:
        # `learner_setups` says what is wrong, in terms of the real labels.
        return []


def learner_setups(
    settings: Settings, scorer: Scorers | None, table: Table, learners: Sequence[str]
) -> list[Setup]:
    """An option in `[learner]` goes to each of the learners that has it. Only the first retrains,
    and is then also run without."""
    if scorer is None:
        settings = _for_precomputed(settings, table)
    names = list(dict.fromkeys(name.lower() for name in learners))
    if names:
        check_learner_options(settings.learner, names)
    first = _for_learner(settings, names[0]) if names else settings
    settings = replace(settings, retrain=RetrainSettings())
    setups = [resolve_setup(first, scorer)]
    if setups[0].retrains:
        setups.append(resolve_setup(replace(first, retrain=settings.retrain), scorer))
    setups += [resolve_setup(_for_learner(settings, name), scorer) for name in names[1:]]
    if setups[0].infers_outside:
        setups = [one.with_precomputed(one.classifiers_of(table.score_width)) for one in setups]
    check_table(setups[0], table.path, table.label_values, table.score_width)
    if all(setup.learner != REFERENCE for setup in setups):
        # It cannot run on every problem, and nobody asked for it.
        with suppress(LearnerError, JobError):
            setups.append(resolve_setup(replace(settings, learner={"name": REFERENCE}), scorer))
    return setups


def _for_learner(settings: Settings, name: str) -> Settings:
    own = {key: value for key, value in settings.learner.items() if key in option_names(name)}
    return replace(settings, learner=own | {"name": name})


def _for_precomputed(settings: Settings, table: Table) -> Settings:
    if not table.score_width:
        raise JobError(f"{table.path} has no column scores, so it needs --models")
    labels, values = settings.decisions.labels, table.label_values
    classes = len(labels or settings.costs.matrix or values)
    if not labels and not settings.costs.matrix and classes > 2:
        numbered = all(value.isdecimal() for value in values)
        labels = tuple(sorted(values, key=int if numbered else str))
    models = max(1, table.score_width // (classes if classes > 2 else 1))
    return replace(
        settings,
        decisions=replace(settings.decisions, labels=labels),
        models=replace(settings.models, precomputed=settings.models.precomputed or models),
    )


def check_table(setup: Setup, table: Path, labels: Sequence[str], score_width: int) -> None:
    for value in labels:
        if setup.vocabulary.label_index(value) is None:
            raise JobError(f"{table} has {setup.vocabulary.unknown_label(value, labels)}")
    if not setup.scorer and score_width and score_width != setup.score_width:
        raise JobError(
            f"{table} has {score_width} scores a row, but {setup.problem.models} models "
            f"of {setup.problem.labels} classes give {setup.score_width}; check the settings "
            "decisions.labels and models.precomputed"
        )
