"""The `[table]` table of the settings: what columns are called, and how values are spelled."""

from typing import Annotated, Literal

import msgspec

ElapsedUnit = Literal[
    "m", "min", "h", "d", "w", "seconds", "minutes", "hours", "days", "weeks", "months"
]


class TableSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read a table: its column names and value formats."""

    id: str = "id"
    time: str = "time"
    label: str = "label"
    key: str = "key"
    label_time: str = "label_time"
    label_weight: str | None = None
    """For `train`. Without it, only an export has weights."""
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
    time_unit: Literal["s", "ms", "us", "ns", "spreadsheet"] | ElapsedUnit | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    columns: tuple[str, ...] | None = None
    """For CSV without a header. One "..." stands for all that are not named."""
    join: tuple[str, ...] = ()
    """Tables with more columns for the same ids."""
    label_values: dict[str, str | int] = {}
    """By a value or a pattern, the label that it means, or "" for none."""
    label_file: str | None = None
    """A table of labels, by id."""
    label_id: str | None = None
    label_columns: tuple[str, ...] | None = None
    """As `id` and `columns`, for that table."""
    listed_label: str | int | None = None
    """What its rows mean, if it has no column of labels."""
    unlisted_label: str | int | None = None
    """Of the events that it does not list."""
