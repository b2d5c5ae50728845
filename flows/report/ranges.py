"""Savings and their ranges in words."""

from collections.abc import Callable, Iterable

from flows.saving import Interval
from flows.text import UNKNOWN

Show = Callable[[float], str]
_LESS_MORE = "less", "more"


def between(ends: Iterable[float] | None, show: Show) -> str:
    """As in "−2 to 5", or one figure if both ends look alike."""
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else UNKNOWN


def change(saved: float, show: Show, words: tuple[str, str] = _LESS_MORE) -> str:
    """As in "2 more". `words` are for a saving and for a loss."""
    return f"{show(abs(saved))} {words[1] if saved < 0 else words[0]}"


def changes(saved: Interval, show: Show, words: tuple[str, str] = _LESS_MORE) -> str:
    """As in "2 more to 5 less", or "2 to 5 less"."""
    low, high = saved
    if low < 0 < high:
        return f"{change(low, show, words)} to {change(high, show, words)}"
    return f"{between(sorted(map(abs, saved)), show)} {words[1] if low < 0 else words[0]}"
