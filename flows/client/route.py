"""Where a client's events go, and where their answers come from."""

from typing import Any, NamedTuple

from flows.settings.registry import RegistrySettings
from producers.kafka.connection import librdkafka_config
from producers.kafka.settings import KafkaSettings


class Route(NamedTuple):
    """A cluster, and the job's topics on it."""

    kafka: KafkaSettings
    events: str
    decisions: str
    dead_letters: str | None
    registry: RegistrySettings | None
    batch_bytes: int

    @property
    def outputs(self) -> list[str]:
        return [self.decisions, self.dead_letters] if self.dead_letters else [self.decisions]

    def config(self, own: dict[str, Any]) -> dict[str, Any]:
        """For librdkafka. The user's properties win."""
        shared = {
            "allow.auto.create.topics": self.kafka.embedded,
            # librdkafka lets half of this pass between any two connections, also at a start.
            "reconnect.backoff.ms": 20,
            "retry.backoff.ms": 20,
        }
        return shared | own | librdkafka_config(self.kafka)
