"""Where a partition stands in its topics."""

import msgspec


class Position(msgspec.Struct):
    """The next offset to read in each input topic, and the next to write among the decisions."""

    events: int = 0
    labels: int = 0
    decisions: int = 0
    topic_ids: dict[str, str] = {}
    """By role, where the broker has them. A topic that is made anew gets another."""
    last_read: dict[str, tuple[int, int]] = {}
    """By role: the offset and leader epoch of the last record read. They show a truncation."""

    @property
    def offsets(self) -> dict[str, int]:
        return {"events": self.events, "labels": self.labels, "decisions": self.decisions}
