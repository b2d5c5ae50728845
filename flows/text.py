"""Figures and users' names as text, the same in logs, in the terminal and on a page."""

UNKNOWN = "–"
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1))


def printable(text: str) -> str:
    """Escape control characters, with which an id or a key could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z,.0f}"


def amount(value: float | None) -> str:
    if value is None or 100 <= abs(value) < 1e15:
        return count(value)
    return f"{value:z.3g}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:z,.3%}" if 0 < share < 0.01 else f"{share:z,.1%}"


def span(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    unit, size = next((each for each in _UNITS if abs(milliseconds) >= each[1]), _UNITS[-1])
    return f"{milliseconds / size:,.1f}".removesuffix(".0") + f" {unit}"
