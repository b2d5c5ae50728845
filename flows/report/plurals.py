"""Counts with the words that agree with them."""


def counted(number: int, one: str, several: str = "") -> str:
    """As in "1 row is" and "2 rows are". `several` is by default `one` with an s."""
    return f"{number:,} {one if number == 1 else several or f'{one}s'}"
