"""The `[table]` table of the settings: what a user's columns are called."""

from typing import Annotated

import msgspec


class TableSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str = "id"
    time: str = "time"
    label: str = "label"
    key: str = "key"
    label_time: str = "label_time"
    context: str | None = None
    features: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    shards: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 1
