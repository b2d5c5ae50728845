"""Whether the output topics take the largest message that an input can make the job write."""

from collections.abc import Iterator, Mapping

from flows.messages import DEAD_LETTER_BYTES
from flows.operations.checks.finding import Finding
from flows.settings.setup import Setup
from producers.kafka.settings import TopicSettings
from producers.messages.formats import MAX_NAME_LENGTH

_FIXED_BYTES = 8192
"""The short fields, a dead letter's reason, and the record's own overhead."""
_LETTER_BYTES = 2 * DEAD_LETTER_BYTES * 4 // 3 + _FIXED_BYTES
"""A key and a message, both in base64."""
_NAME_BYTES = (6 + 6 + 4) * MAX_NAME_LENGTH
"""An id and a key as JSON's escapes, and the record's key in UTF-8."""
_NUMBER_BYTES = 32


def size_findings(
    topics: TopicSettings, setup: Setup | None, configs: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    """Without a `setup`, the scores are not counted."""
    decision = _FIXED_BYTES + _NAME_BYTES
    if setup:
        actions = setup.vocabulary.actions
        decision += _NUMBER_BYTES * (setup.score_width + len(actions))
        decision += len("".join(actions).encode())
    for topic, largest, what in (
        (topics.decisions, decision, "a decision"),
        (topics.outcomes, decision, "an outcome"),
        (topics.dead_letters, _LETTER_BYTES, "a dead letter"),
    ):
        if int(configs.get(topic, {}).get("max.message.bytes", largest)) < largest:
            yield Finding(
                "problem",
                "sizes",
                f"{topic} needs max.message.bytes of {largest} or more: {what} can be that large, "
                "and would stop the job",
            )
