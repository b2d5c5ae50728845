"""Lists of category values, in which a value may be known only by its hash.

A CatBoost model does not store its categories. Its lists hold stand-ins for them, so whoever looks
a value up in such a list tries its stand-in too.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from learners.arrays import Array, Floats32
from learners.errors import LearnerError

CATBOOST_ADVICE = "needs the extra catboost: pip install 'boltzflow[catboost]'"
_PREFIX = "catboost:"


def hash_of(value: str) -> int:
    """As CatBoost has it: the low 32 bits of CityHash 1.0."""
    try:
        from clickhouse_cityhash.cityhash import CityHash64  # type: ignore[import-untyped]
    except ImportError:
        raise LearnerError(f"a CatBoost model with categories {CATBOOST_ADVICE}") from None
    return int(CityHash64(value.encode(errors="replace"))) % 2**32


def stand_in_for(hashed: int) -> str:
    return f"{_PREFIX}{hashed % 2**32:08x}"


def stand_in(value: str) -> str:
    return value if value.startswith(_PREFIX) else stand_in_for(hash_of(value))


def has_stand_ins(values: Iterable[str]) -> bool:
    return any(value.startswith(_PREFIX) for value in values)


class Recoding:
    """Turns places in one list of values into other codes. What has none becomes missing."""

    def __init__(self, values: Sequence[str], codes: Mapping[str, int]) -> None:
        if has_stand_ins(values) or has_stand_ins(codes):
            values = [*map(stand_in, values)]
            codes = {stand_in(value): code for value, code in codes.items()}
        self._codes = np.array([*(codes.get(value, np.nan) for value in values), np.nan], "f4")

    def __call__(self, places: Array) -> Floats32:
        known = (places > -1) & (places < len(self._codes) - 1)
        return self._codes[np.where(known, places, -1).astype(np.int64)]
