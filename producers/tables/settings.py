"""The `[table]` table of the settings: what columns are called, and how values are spelled."""

from typing import Annotated, Literal

import msgspec


class TableSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read a table: its column names and value formats."""

    id: str = "id"
    time: str = "time"
    label: str = "label"
    key: str = "key"
    label_time: str = "label_time"
    label_weight: str = "label_weight"
    """For `train`."""
    scores: str = "scores"
    baseline: str = "baseline"
    loss: str = "loss"
    label_source: str = "label_source"
    """For each of these, "" says that the table has no such column."""
    context: str | None = None
    features: tuple[str, ...] | None = None
    categories: tuple[str, ...] = ()
    """Features that are categories although they look like numbers."""
    ignore: tuple[str, ...] = ()
    shards: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 1
    date_format: str | None = None
    """Either "day-first", "month-first" or a `strptime` pattern."""
    time_unit: Literal["s", "ms", "us", "ns", "spreadsheet"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
