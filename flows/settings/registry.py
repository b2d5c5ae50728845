"""The `[schema_registry]` table of the settings."""

import msgspec


class RegistrySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to reach the schema registry."""

    url: str | None = None
