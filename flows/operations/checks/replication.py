"""Whether what a broker has acknowledged outlives that broker."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from flows.operations.checks.finding import Finding
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import replication

_REPLICAS = 3
"""The fewest with which two can be in sync while one is away."""
_IN_SYNC = 2


def replication_findings(
    kafka: KafkaSettings, configs: Mapping[str, Mapping[str, str]]
) -> list[Finding]:
    """`configs` has the settings of each topic that exists."""
    if kafka.embedded or not configs:
        return []
    brokers, replicas = replication(kafka, list(configs))
    topics_by_fault = defaultdict(list)
    for topic, count in replicas.items():
        for fault in _faults(brokers, count, configs[topic]):
            topics_by_fault[fault].append(topic)
    if topics_by_fault:
        return [
            Finding("warning", "replicas", f"{', '.join(topics)}: {fault}")
            for fault, topics in topics_by_fault.items()
        ]
    if (fewest := min(replicas.values(), default=1)) == 1:
        text = "one broker, so replication factor 1: fine for development, but not for production"
        return [Finding("ok", "replicas", text)]
    return [Finding("ok", "replicas", f"replication factor {fewest} or more")]


def _faults(brokers: int, replicas: int, config: Mapping[str, str]) -> Iterator[str]:
    in_sync = int(config.get("min.insync.replicas", 0))
    if replicas < _REPLICAS and max(brokers, replicas) > 1:
        yield (
            f"replication factor {replicas}, so losing one broker loses messages or stops writes: "
            f"keep {_REPLICAS} replicas on {_REPLICAS} brokers, with min.insync.replicas={_IN_SYNC}"
        )
    elif replicas > 1 and in_sync == 1:
        yield (
            "one copy is enough to acknowledge a message, which is then lost with its broker: "
            f"set min.insync.replicas={_IN_SYNC}"
        )
    elif in_sync > max(replicas - 1, 1):
        yield (
            f"{in_sync} of {replicas} replica(s) must be in sync, so writes can stop: "
            f"set min.insync.replicas={max(replicas - 1, 1)}"
        )
    if config.get("unclean.leader.election.enable", "").lower() == "true":
        yield (
            "an unclean leader election can drop acknowledged messages: "
            "set unclean.leader.election.enable=false"
        )
