"""Which columns of a LightGBM model its lists of pandas categories belong to.

The file lists the values of every `category` column, in column order, but does not name those
columns. An ordered one is a number to LightGBM, and a column of integers can be declared
categorical, so the declared columns need not be the listed ones.
"""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from learners.classifiers.trees import DamageError
from learners.errors import LearnerError

Values = tuple[str, ...]
Placement = dict[int, tuple[Values, dict[str, int]]]
"""By column, its categories and their aliases."""

_LISTS, _PLACEMENT = "pandas_categorical:", "category_columns:"
_TRAINED_HERE = ("[deterministic: 1]", "[force_col_wise: 1]", "[histogram_pool_size: 1024]")
"""By `boltzflow train`, whose listed columns are always the declared ones."""
_RAW_CODES = 1000
"""In a column that may be one of words or of integers, the words' codes come after this many."""
_MOST_NAMED = 8

log = logging.getLogger(__name__)


class _Column(NamedTuple):
    """What a column held in training."""

    is_categorical: bool
    least: float
    greatest: float

    def can_hold(self, values: Values) -> bool:
        ends = self.least, self.greatest
        return all(end.is_integer() and 0 <= end < len(values) for end in ends)

    def is_filled_by(self, values: Values) -> bool:
        return (self.least, self.greatest) == (0, len(values) - 1)


def placement(tail: str, infos: Sequence[str]) -> Placement:
    """From the text after the trees: as `with_categories_placed` has noted it, or as declared."""
    lists = _lists(tail)
    if not (noted := re.search(f"\n{_PLACEMENT}(.*)", tail)):
        return _as_declared(tail, infos, lists)
    placed = msgspec.json.decode(noted[1], type=Placement)
    codes = (code for _, aliases in placed.values() for code in aliases.values())
    if not all(0 <= n < len(infos) for n in placed) or not all(0 <= n < 2**24 for n in codes):
        raise DamageError(f"its line {_PLACEMENT} does not fit its features")
    return placed


def with_categories_placed(path: Path, text: bytes, named: Sequence[str]) -> bytes:
    """With a line that says where the lists belong, if that is not in the declared columns.

    `named` columns are known to have one. A damaged file is left for its parser to refuse.
    """
    head, tail = text[: text.find(b"\nTree=")], text[text.rfind(b"\nTree=") :]
    header = dict(line.partition("=")[::2] for line in head.decode(errors="replace").split("\n"))
    names, infos = (header.get(key, "").split(" ") for key in ("feature_names", "feature_infos"))
    end = tail.decode(errors="replace")
    try:
        lists = _lists(end)
        columns = [*map(_column, infos)] if lists else []
    except (DamageError, ValueError):
        return text
    declared = _as_declared(end, infos, lists)
    is_settled = f"\n{_PLACEMENT}" in end or (declared and all(one in end for one in _TRAINED_HERE))
    if not lists or is_settled or len(names) != len(infos):
        return text
    given = {re.sub(r"\s", "_", name) for name in named}
    # The setting is for all models, and some may have had such a column as plain numbers.
    fitting = (n for n, own in enumerate(columns) if not own or any(map(own.can_hold, lists)))
    chosen = {n for n in fitting if names[n] in given}
    if (placed := _Puzzle(path, names, columns, lists, chosen).solve(declared)) == declared:
        return text
    # LightGBM looks for its own line at the very end.
    body, mark, rest = text.rpartition(_LISTS.encode())
    return body + _PLACEMENT.encode() + msgspec.json.encode(placed) + b"\n" + mark + rest


class _Puzzle:
    """Where one model's lists belong.

    If only lists of words can be misplaced, the declared columns are a safe choice: should it be
    wrong, some column refuses its words. Numbers would be misread in silence.
    """

    def __init__(
        self,
        path: Path,
        names: Sequence[str],
        columns: Sequence[_Column | None],
        lists: Sequence[Values],
        chosen: set[int],
    ) -> None:
        self._path, self._names, self._columns = path, names, columns
        self._lists, self._chosen = lists, chosen

    def solve(self, declared: Placement) -> Placement:
        possible, likely = self._homes(likely=False), self._homes(likely=True)
        if not all(possible):
            if self._chosen:
                raise self._refusal("do not fit the columns that are named")
            if not declared:
                log.warning("%s has categories that fit no columns; give codes", self._path)
            return declared
        homes = zip(declared, possible, strict=False)
        if declared and self._chosen <= {*declared} and all(n in own for n, own in homes):
            if doubts := self._open(likely, declared):
                raise self._refusal(doubts)
            if doubts := self._open(possible, declared):
                log.warning("%s. They are taken for the declared ones.", self._refusal(doubts))
            return declared
        if not (doubts := self._open(possible)):
            return self._placed(possible)
        if not all(likely) or self._open(likely):
            raise self._refusal(doubts)
        log.warning("%s. They are taken for those that they fill.", self._refusal(doubts))
        return self._placed(likely)

    def _homes(self, *, likely: bool) -> list[list[int]]:
        """By list, its columns in any assignment that keeps their order and takes all `chosen`."""
        fits = _Column.is_filled_by if likely else _Column.can_hold
        options = [
            {
                n
                for n, column in enumerate(self._columns)
                if (fits(column, values) if column else not likely or n in self._chosen)
                or (column and n in self._chosen and column.can_hold(values))
            }
            for values in self._lists
        ]
        order = range(len(self._columns))
        forward = self._reachable(options, order)
        backward = self._reachable(options[::-1], order[::-1])[::-1]
        return [sorted(one & other) for one, other in zip(forward, backward, strict=True)]

    def _reachable(self, options: list[set[int]], order: range) -> list[set[int]]:
        """By list, the columns that it can have once all earlier lists have theirs."""
        reached: list[set[int]] = []
        for own in options:
            is_open, found = not reached, set()
            for column in order:
                if is_open and column in own:
                    found.add(column)
                is_open &= column not in self._chosen
                is_open |= bool(reached) and column in reached[-1]
            reached.append(found)
        return reached

    def _open(self, homes: list[list[int]], declared: Placement | None = None) -> str:
        """In words, a list whose column matters and is not known. Empty if there is none."""
        if declared:
            homes = [sorted({*own, n}) for own, n in zip(homes, declared, strict=True)]
        pairs = [pair for pair in zip(self._lists, homes, strict=True) if len(pair[1]) > 1]
        if declared and all(_are_words(values) for values, _ in pairs):
            return ""
        for values, own in pairs:
            takes_both = _are_words(values) and all(self._takes_both(n, homes) for n in own)
            if values != _numerals(len(values)) and (declared or not takes_both):
                names = " or ".join(self._names[n] for n in own[:_MOST_NAMED])
                return f"{', '.join(values[:3]):.100}{', ...' * (len(values) > 3)} may be {names}"
        return ""

    def _takes_both(self, column: int, homes: list[list[int]]) -> bool:
        """Whether it can read the words of all lists that it may have, and integers as well."""
        lists = [values for values, own in zip(self._lists, homes, strict=True) if column in own]
        pairs = {(value, code) for values in lists for code, value in enumerate(values)}
        held = self._columns[column]
        return bool(held and held.is_categorical) and len(pairs) == len(dict(pairs))

    def _placed(self, homes: list[list[int]]) -> Placement:
        """A number in a column of words is a code."""
        placed: Placement = {}
        for values, own in zip(self._lists, homes, strict=True):
            if len(own) == 1:
                codes = _numerals(len(values) * _are_words(values))
                placed[own[0]] = values, {text: int(text) for text in codes}
            for column in own if len(own) > 1 and _are_words(values) else ():
                _, words = placed.get(column, ((), {}))
                words |= {value: code for code, value in enumerate(values)}
                placed[column] = _numerals(max(_RAW_CODES, 1 + max(words.values()))), words
        return placed

    def _refusal(self, problem: str) -> LearnerError:
        return LearnerError(
            f"{self._path} does not say which columns were pandas categories, and its values "
            f"{problem}: name all those columns in the setting models.categories"
        )


def _column(info: str) -> _Column | None:
    """From a range in brackets or a list of codes. None if LightGBM found no use for it."""
    if info == "none":
        return None
    numbers = [*map(float, info.strip("[]").split(":"))]
    if info.startswith("["):
        return _Column(False, numbers[0], numbers[-1])
    return _Column(True, 0.0, max(0.0, *numbers))


def _lists(tail: str) -> list[Values]:
    last = tail.rpartition("\nend of parameters\n")[2].strip().rpartition("\n")[2]
    if not last.startswith(_LISTS):
        if last and _LISTS.startswith(last):
            raise DamageError("it is cut short")
        return []
    try:
        lists = json.loads(last.removeprefix(_LISTS)) or []
    except (ValueError, RecursionError):
        lists = None
    if not isinstance(lists, list) or not all(isinstance(values, list) for values in lists):
        raise DamageError("its pandas_categorical line is not a list of lists")
    return [tuple(map(_as_text, values)) for values in lists]


def _as_declared(tail: str, infos: Sequence[str], lists: list[Values]) -> Placement:
    """In the categorical columns, if there is one for each list. Stored models rely on this."""
    listed = re.search(r"\n\[categorical_feature: ([0-9]{1,9}(,[0-9]{1,9})*)\]", tail)
    declared = sorted({int(column) for column in listed[1].split(",")}) if listed else []
    described = [n for n, info in enumerate(infos) if info != "none" and info[:1] != "["]
    for columns in (declared, described):
        if len(columns) == len(lists) and all(column < len(infos) for column in columns):
            return {n: (values, {}) for n, values in zip(columns, lists, strict=True)}
    return {}


def _as_text(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return (
        value if isinstance(value, str) else json.dumps(value).removesuffix(".0" if whole else "")
    )


def _numerals(count: int) -> Values:
    return tuple(map(str, range(count)))


def _are_words(values: Values) -> bool:
    return not any(re.fullmatch(r"[-+.\de]*\d[-+.\de]*|true|false", v, re.I) for v in values)
