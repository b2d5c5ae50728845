"""What the partition tasks of one process share."""

from collections.abc import Callable
from dataclasses import dataclass

from flows.job.control import ControlTopic
from flows.job.lineups import Lineups
from flows.job.metrics import JobMetrics
from flows.job.relay import RelayPlan
from flows.job.stopping import Stop
from flows.processor import Processor
from flows.settings.setup import Setup
from flows.state.identity import Identity
from flows.state.position import Position
from flows.state.state import Claim, State
from flows.state.warm import WarmStart
from learners.engine.engine import Engine
from learners.engine.snapshot import EngineSnapshot


@dataclass
class Job:
    """A job as the start-up checks have settled it."""

    setup: Setup
    """With the models of the start. `lineups` has any that came since."""
    lineups: Lineups
    state: State
    identity: Identity
    stop: Stop
    metrics: JobMetrics
    starts: dict[int, Position]
    """By partition, where it begins if it has no checkpoint."""
    ends: dict[int, tuple[int, int | None]]
    """By partition, where its events and labels end, if the job is to stop there."""
    warm_start: WarmStart | None
    control: ControlTopic | None = None
    """Where partitions share what they learn."""
    relay: RelayPlan | None = None
    on_progress: Callable[[int], None] = lambda events: None
    has_decided: bool = False
    """Whether any task is through its first batch."""
    is_outgrown: bool = False
    """The topics have gained partitions, so all tasks are to close and open again."""

    @property
    def is_ending(self) -> bool:
        return self.stop.asked or self.is_outgrown

    def open_processor(
        self,
        claim: Claim,
        setup: Setup,
        saved: EngineSnapshot | None = None,
        partitions: int | None = None,
    ) -> Processor:
        """As one of so many `partitions`, if not of the present number."""
        identity = self.identity
        config = setup.engine.for_partition(claim.partition, partitions or identity.partitions)
        engine = Engine(config, claim.store(), identity.secrets, saved)
        return Processor(setup, engine, identity.job, claim.partition)
