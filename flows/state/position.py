"""Where a partition stands in its topics."""

import msgspec


class Position(msgspec.Struct):
    """The next offset to read in each input topic, and the next to write among the decisions."""

    events: int = 0
    labels: int = 0
    decisions: int = 0
