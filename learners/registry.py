"""The learners by name. Adding one is a file and a line in this table."""

import pkgutil
from collections.abc import Mapping
from typing import Any, cast

import msgspec

from learners.errors import LearnerError
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

LEARNERS = {
    "adaptive": "learners.adaptive.learner:Adaptive",
    "threshold": "learners.full_feedback.threshold:Threshold",
    "boltzmann": "learners.full_feedback.boltzmann:Boltzmann",
    "svm": "learners.full_feedback.refitted:Svm",
    "mlp": "learners.full_feedback.refitted:Mlp",
    "exp4s": "learners.bandits.exp4s:Exp4S",
    "ada-greedy": "learners.bandits.ada_greedy:AdaGreedy",
    "ada-iltcb": "learners.bandits.ada_iltcb:AdaIltcb",
    "corral": "learners.bandits.corral:Corral",
}
SHARING = {"adaptive": "learners.sharing.learner:SharedAdaptive"}
"""Those whose keys can learn together."""


def learner_class(name: str) -> type[Learner]:
    if name not in LEARNERS:
        raise LearnerError(f"no learner is named {name!r}; choose from {', '.join(LEARNERS)}")
    return cast(type[Learner], pkgutil.resolve_name(LEARNERS[name]))


def option_names(name: str) -> tuple[str, ...]:
    return learner_class(name).Options.__struct_fields__


def build_learner(name: str, problem: Problem, options: Mapping[str, Any] = {}) -> Learner:
    kind = learner_class(name)
    if problem.feedback not in kind.feedback:
        raise LearnerError(
            f"learner {name} cannot learn from {problem.feedback} feedback, "
            f"only from {' or '.join(kind.feedback)}"
        )
    try:
        checked: LearnerOptions = msgspec.convert(options, kind.Options, strict=False)
    except msgspec.ValidationError as error:
        raise LearnerError(f"[learner] {name}: {error}") from None
    if problem.shared and name in SHARING:
        kind = pkgutil.resolve_name(SHARING[name])
    return kind(problem, checked)  # type: ignore[call-arg]
