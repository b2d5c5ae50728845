"""A short cut for a record's floats, which are most of an event's features.

fastavro takes four times as long as this loop for a float that may be null. So a run of such
fields becomes one field that takes no bytes, whose logical type reads them from the message.
"""

import threading
from io import BytesIO
from itertools import groupby
from struct import Struct
from typing import Any, NamedTuple

from flows.codecs.schemas.logical import Convert

_SHORTEST_RUN = 4
_LAYOUTS = {"float": Struct("<f"), "double": Struct("<d")}

reading = threading.local()
"""Its `stream` is the message that this thread reads."""


class _Float(NamedTuple):
    name: str
    present: int | None
    """In a union with null, the byte that says that a value follows."""
    unpack: Any
    size: int


def in_runs(fields: dict[str, Any]) -> tuple[dict[str, Any], Convert | None]:
    """The types of a record's fields, with a function in place of each run. Then, if there are
    any runs, what puts their values back among the other fields."""
    shorter, runs, template = dict[str, Any](), list[str](), dict.fromkeys(fields)
    for are_floats, names in groupby(fields, lambda name: bool(_float(name, fields[name]))):
        group = {name: fields[name] for name in names}
        if are_floats and len(group) >= _SHORTEST_RUN:
            runs.append(f"run {len(runs)}")
            shorter[runs[-1]] = _run_reader([*filter(None, map(_float, group, group.values()))])
        else:
            shorter |= group

    def flattened(record: dict[str, Any]) -> dict[str, Any]:
        flat: dict[str, Any] = template | record
        for run in runs:
            flat |= flat.pop(run)
        return flat

    return shorter, flattened if runs else None


def _float(name: str, kind: Any) -> _Float | None:
    for number, layout in _LAYOUTS.items():
        for form, present in ((number, None), ([number, "null"], 0), (["null", number], 2)):
            if kind == form:
                return _Float(name, present, layout.unpack_from, layout.size)
    return None


def _run_reader(floats: list[_Float]) -> Convert:
    # Python unpacks a plain tuple faster.
    steps, nulls = [(*one,) for one in floats], dict.fromkeys(one.name for one in floats)

    def read(_: None) -> dict[str, Any]:
        stream: BytesIO = reading.stream
        body, at, values = stream.getvalue(), stream.tell(), nulls.copy()
        for name, present, unpack, size in steps:
            if present is not None:
                branch, at = body[at], at + 1
                if branch != present:
                    if branch != 2 - present:
                        raise IndexError("a union has no such branch")
                    continue
            (values[name],) = unpack(body, at)
            at += size
        stream.seek(at)
        return values

    return read
