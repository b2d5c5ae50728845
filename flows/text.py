"""Figures and users' names as text, for logs, the terminal and pages."""

import re

UNKNOWN = "–"
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1))


def printable(text: str) -> str:
    """Escape control characters, with which an id or a key could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z,.0f}"


def amount(value: float | None) -> str:
    if value is None or _needs_no_decimals(value):
        return count(value)
    return f"{value:z.3g}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:z,.3%}" if 0 < share < 0.01 else f"{share:z,.1%}"


def report_amount(cost: float, /) -> str:
    """Unlike `amount`, it keeps trailing zeros and has a typographic minus."""
    whole = _needs_no_decimals(cost) or cost == 0
    return re.sub("^-", "−", count(cost) if whole else f"{cost:#.3g}").rstrip(".")


def report_percent(share: float, /) -> str:
    """Whole percents, with decimals only under 10% and just under 100%."""
    value = abs(share) * 100
    decimals = 2 if 0 < value < 1 else 1 if 0 < value < 10 or 99 < value < 100 else 0
    return f"{share * 100:z,.{decimals}f}%".replace("-", "−")


def span(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    unit, size = next((each for each in _UNITS if abs(milliseconds) >= each[1]), _UNITS[-1])
    return f"{milliseconds / size:,.1f}".removesuffix(".0") + f" {unit}"


def _needs_no_decimals(value: float) -> bool:
    return 100 <= abs(value) < 1e15
