"""What the top of the monitor names."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Concern:
    """Something that needs attention now. Its texts are plain, and may quote users' names."""

    title: str
    """What is wrong, in a few words and without the key."""
    detail: str = ""
    """The figures, and what to do, in whole sentences."""
    key: str | None = None
    since: int | None = None
    """In epoch milliseconds."""
    level: Literal["problem", "warning"] = "warning"


def uncapitalised(title: str) -> str:
    """To follow a colon."""
    return title[:1].lower() + title[1:]
