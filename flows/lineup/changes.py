"""The set-up that follows each kind of change. The job, the backtest and the library share them."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from flows.errors import JobError
from flows.settings.setup import Setup
from learners.adaptive import retiring
from learners.adaptive.contest import Standing
from learners.classifiers.scorer import Scorer
from learners.classifiers.scorers import Scorers, can_join
from learners.engine.config import PolicySpec

log = logging.getLogger(__name__)


def most_judged(partitions: Iterable[Sequence[Standing]]) -> Sequence[Standing]:
    """Where keys share, partitions agree but for their last labels. Otherwise the busiest tells."""
    return max(partitions, key=lambda own: sum(one.labels for one in own), default=())


def swapped(
    setup: Setup,
    new: Scorer,
    standings: Sequence[Standing],
    *,
    alone: bool = False,
    policies: Iterable[PolicySpec] = (),
) -> Setup:
    """With `new` deployed. Going back to models that still decide retires those that came since.

    Among the stored `policies`, one that is parked for `new` is resumed instead.
    """
    plain, old = setup.with_models(new), setup.scorers
    if not old:
        return plain
    _check_class_names(new, old.deployed, setup.vocabulary.labels)
    users, former = [*old.earlier, old.deployed], old.forms
    versions = [one.version for one in users]
    if new.version != old.deployed.version:
        former = [one.features for one in users[::-1]]
    is_parked = new.version not in versions and plain.engine.policy.id in {
        one.id for one in policies
    }
    if alone or is_parked or not plain.takes_lineups:
        return setup.with_models(new, former=former)
    if new.version in versions:
        earlier = users[: versions.index(new.version)]
    else:
        unknown = [Standing(0, 0, 0)] * len(old.earlier)
        earlier = [users[n] for n in retiring.before_swap(standings[: len(unknown)] or unknown)]
    if unfit := [one.version for one in earlier if not can_join(new, one)]:
        log.warning(
            "What was learned with the models %s is set aside, as their features cannot be "
            "matched with those of %s.",
            *(", ".join(unfit), new.version),
        )
    challenger = old.challenger
    if challenger and (challenger.version == new.version or not can_join(new, challenger)):
        challenger = None
    return setup.with_models(
        new, [one for one in earlier if can_join(new, one)], challenger, former
    )


def reviewed(setup: Setup, standings: Sequence[Standing]) -> Setup | None:
    """Without the earlier models that have lost their weight, if any have."""
    if not (old := setup.scorers) or not old.earlier or len(standings) < len(old.earlier):
        return None
    kept = retiring.after_review(standings[: len(old.earlier)])
    earlier = [one for number, one in enumerate(old.earlier) if number in kept]
    if len(earlier) == len(old.earlier):
        return None
    return setup.with_models(old.deployed, earlier, old.challenger, old.forms)


def challenged(setup: Setup, files: dict[str, bytes]) -> Setup | None:
    """With these files as its challenger, unless the same model decides already."""
    old = setup.scorers
    assert old
    challenger = Scorer(Path(), files, threads=setup.settings.models.threads)
    if challenger.version in setup.engine.policy.versions or not can_join(challenger, old.deployed):
        return None
    return setup.with_models(old.deployed, old.earlier, challenger, old.forms)


def _check_class_names(new: Scorer, old: Scorer, labels: tuple[str, ...]) -> None:
    """The settings may call the classes otherwise than the models do, but not in another order."""
    if not (names := new.class_names) or names in (labels, old.class_names):
        return
    if old.class_names or {*names} == {*labels}:
        raise JobError(
            f"the new models have the classes {', '.join(names)}, but the job has "
            f"{', '.join(old.class_names or labels)}; train them with those as --labels"
        )


def in_words(scorers: Scorers) -> str:
    words = f"models {scorers.deployed.version}"
    if scorers.earlier:
        words += f" beside the earlier {' and '.join(one.version for one in scorers.earlier)}"
    return words + (f", with the challenger {one.version}" if (one := scorers.challenger) else "")
