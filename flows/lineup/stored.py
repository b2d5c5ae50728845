"""The lineup of a state folder: loading its models, and announcing the next to all partitions."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from flows.errors import JobError
from flows.lineup.changes import most_judged, swapped
from flows.lineup.resuming import KeptModels, still_wanted
from flows.settings.setup import PRECOMPUTED, Setup
from flows.state.checkpoint import lock
from flows.state.files import wait_for_lock, write_versioned
from flows.state.folder import StateFolder
from flows.state.lineup import KEPT_CHALLENGERS, StoredLineup
from learners.adaptive.contest import Standing
from learners.classifiers.scorer import Scorer
from learners.errors import LearnerError

log = logging.getLogger(__name__)


class LineupEditor:
    """Changes a job's lineup, under the lock that `editing` holds."""

    def __init__(self, state: StateFolder) -> None:
        self._state, self.checkpoints = state, state.checkpoints()
        self.stored = state.lineup()
        if not self.stored and self.checkpoints:
            # A state from before there were lineups.
            newest = max(self.checkpoints.values(), key=lambda one: (one.lineup, one.time))
            others = newest.engine.policies[0].spec.lineup
            self.stored = StoredLineup(newest.lineup, newest.models, others, newest.models)

    @property
    def is_followed(self) -> bool:
        """Whether every partition decides with it."""
        numbers = [one.lineup for one in self.checkpoints.values()]
        wanted = [self.stored.number] * self._state.identity().partitions if self.stored else None
        return numbers == wanted

    @property
    def standings(self) -> Sequence[Standing]:
        """As the partitions that follow it last saved them."""
        engines = (one.engine for one in self.checkpoints.values())
        versions = self.stored.versions if self.stored else None
        return most_judged(
            one.standings for one in engines if one.policies[0].spec.versions == versions
        )

    def swapped(self, setup: Setup, new: Scorer, *, alone: bool = False) -> Setup:
        """`setup` has the stored lineup's models."""
        parked = (
            one.spec for each in self.checkpoints.values() for one in each.engine.policies[1:]
        )
        return swapped(setup, new, self.standings, alone=alone, policies=parked)

    def announce(self, setup: Setup, given: str | None = None) -> Setup:
        """Keep its models, and have all partitions change to them. Returns it with its number."""
        for scorer in setup.scorers.all if setup.scorers else ():
            self._state.keep_models(scorer)
        self.write(stored := self.after(setup, given))
        return dataclasses.replace(setup, lineup_number=stored.number)

    def after(self, setup: Setup, given: str | None) -> StoredLineup:
        """As it would be with the models of this set-up."""
        deployed, others = setup.models_version, setup.problem.lineup
        stored = self.stored or StoredLineup(0, deployed, others, deployed)
        if deployed == stored.deployed and not setup.takes_lineups:
            # They stay for a learner that is parked.
            others = stored.others
        if (deployed, others) != (stored.deployed, stored.others):
            exchanges = (one.engine.exchange for one in self.checkpoints.values())
            control = max((one.offset for one in exchanges if one), default=None)
            new = [others.challenger.version] if others.challenger else []
            challengers = tuple(dict.fromkeys([*stored.challengers, *new]))[-KEPT_CHALLENGERS:]
            stored = replace(stored, number=stored.number + 1, deployed=deployed, others=others)
            stored = replace(stored, control=control, challengers=challengers)
        return replace(stored, given=given or stored.given)

    def write(self, stored: StoredLineup) -> None:
        if stored != self._state.lineup():
            write_versioned(self._state.lineup_file, stored)
        self.stored = stored

    def drop_unused_models(self) -> None:
        """Not while a partition lags, since it may be about to take up an earlier lineup."""
        if self.stored and self.is_followed:
            versions = {*self.stored.versions, *self.stored.challengers}
            self._state.drop_models_but(
                versions | {one.models for one in self.checkpoints.values()}
            )


@contextmanager
def editing(state: StateFolder) -> Iterator[LineupEditor]:
    with wait_for_lock(state.identity_file):
        yield LineupEditor(state)


def settle(state: StateFolder, models: KeptModels, given: Setup) -> Setup:
    """At a job's start: announce what is `planned`. A second copy of a job must change nothing."""
    with editing(state) as editor:
        setup = planned(editor, models, given)
        if editor.stored and editor.after(setup, given.models_version) != editor.stored:
            for folder in map(state.partition, editor.checkpoints):
                lock(folder).close()
        return editor.announce(setup, given.models_version)


def planned(editor: LineupEditor, models: KeptModels, given: Setup) -> Setup:
    """The stored lineup, and a swap if `--models` has changed since the last start."""
    if not (stored := editor.stored) or not given.scorer or stored.deployed == PRECOMPUTED:
        return given
    is_new, is_other = (given.models_version != one for one in (stored.given, stored.deployed))
    try:
        setup = models.setup_for(given, stored.deployed, still_wanted(stored.others, given))
    except (JobError, LearnerError) as error:
        if is_other and not is_new:
            raise JobError(f"{error}; or give the swapped-in models as --models") from None
        log.warning("The job goes on without its other models: %s", error)
        return given
    if is_other and not is_new:
        log.info("The swapped-in models %s stay, as --models has not changed.", stored.deployed)
    return editor.swapped(setup, given.scorer) if is_new else setup
