"""One thing that a check found."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "problem"]
"""With a problem, the job would not start, or would lose or misread messages or labels."""


class Finding(NamedTuple):
    """One line of the output of `boltzflow check`."""

    level: Level
    subject: str
    text: str
    settings: tuple[str, ...] = ()
    """Lines of TOML that it proposes."""
