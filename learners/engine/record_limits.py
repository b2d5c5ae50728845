"""The range of each column of a decision's record, checked as a label reads it back."""

import sys

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.problem import LeafLayout

ACTION_COLUMNS = "baseline", "action", "proposed", "proposed_baseline", "held_back"
FIRST_HELD_BACK = -1
"""In `held_back` this stands for action 0, since 0 says that the holdout replaced no action."""
_FINITE = sys.float_info.max
_ROUNDING = 1e-6


def held_back(table: dict[str, Array], rows: Ints | slice = slice(None)) -> tuple[Bools, Ints]:
    """Whether the holdout let each decision through, and if so, the action that this replaced."""
    stored = table["held_back"][rows]
    return stored != 0, np.maximum(stored, 0)


class RecordLimits:
    """One policy version's ranges. It checks all columns at once, to suit a batch of one."""

    def __init__(
        self,
        table: dict[str, Array],
        actions: int,
        contexts: int = 2**31,
        experts: int = 2**15,
        leaves: LeafLayout | None = None,
    ) -> None:
        """`table` shows the columns. The defaults are for a policy version that is gone."""
        ranges: dict[str, tuple[float, float]] = {
            # `check` gives the upper limits of these two.
            "slot": (0, 0),
            "time": (1, 0),
            "context": (0, contexts - 1),
            "member": (0, experts - 1),
            "name_length": (1, _FINITE),
            "scores": (0, 1 + _ROUNDING),
            "probabilities": (-_ROUNDING, 1 + _ROUNDING),
            "draw": (0, 1),
            "risk": (0, 1 + _ROUNDING),
            "weight": (0, _FINITE),
        }
        ranges |= dict.fromkeys(ACTION_COLUMNS, (0, actions - 1))
        ranges["held_back"] = FIRST_HELD_BACK, actions - 1
        floats = (name for name, column in table.items() if column.dtype.kind == "f")
        ranges |= {name: (-_FINITE, _FINITE) for name in floats if name not in ranges}
        # The models of a policy version that is gone may have been retired before it.
        if "scores" not in table:
            del ranges["scores"]
        self._columns, self._ranges = list(ranges), ranges
        widths = [int(np.prod(table[name].shape[1:])) for name in ranges]
        self._names = np.repeat(self._columns, widths)
        self._least, self._most = np.repeat(np.array([*ranges.values()]), widths, axis=0).T.copy()
        uses_leaves = leaves and table["leaves"].shape[1]
        self._last_leaves = (
            (np.array(leaves.counts) - 1).astype("u2") if leaves and uses_leaves else None
        )

    def of(self, name: str, size: int) -> Floats:
        """[least or most, cell] of any column, without the upper limits that `check` is given."""
        least, most = self._ranges.get(name, (-np.inf, np.inf))
        limits = np.repeat([[least], [np.inf if name in ("slot", "time") else most]], size, axis=1)
        if name == "leaves" and self._last_leaves is not None:
            limits[1] = self._last_leaves
        return limits

    def check(
        self, table: dict[str, Array], first_row: int, keys: int, now: int
    ) -> tuple[tuple[int, str] | None, Bools | None]:
        """Of the rows from this one on: the first that is out of range, counted from there, with
        its column; and which hold a NaN, if any does.

        Version 0.1.0 stored scores that were NaN. They are no damage, but cannot be learned from.
        """
        count = len(table["slot"]) - first_row
        if self._last_leaves is not None:
            beyond = table["leaves"][first_row:] > self._last_leaves
            if beyond.any():
                return (int(beyond.any(axis=1).argmax()), "leaves"), None
        columns = [table[name][first_row:].reshape(count, -1) for name in self._columns]
        values = np.concatenate(columns, axis=1, dtype=np.float64)
        self._most[:2] = keys - 1, now
        if ((values >= self._least) & (values <= self._most)).all():
            return None, None
        outside = np.argwhere((values < self._least) | (values > self._most))
        if len(outside):
            return (int(outside[0, 0]), str(self._names[outside[0, 1]])), None
        return None, np.asarray(np.isnan(values).any(axis=1))
