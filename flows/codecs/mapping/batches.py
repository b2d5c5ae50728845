"""Translated messages to columns."""

from collections.abc import Callable, Sequence

import numpy as np

from flows.codecs.decoding import Rejection, record_timestamps, rejection_of
from flows.codecs.mapping.translator import Translation
from learners.arrays import Ints
from learners.engine.inputs import Events, Timed, selected

Decode = Callable[[Sequence[bytes], Callable[[int], int]], tuple[Timed, dict[int, Rejection]]]


def decode_translated(
    decode: Decode[Timed],
    noun: str,
    translations: Sequence[Translation],
    timestamp: Callable[[int], int],
) -> tuple[Timed, dict[int, Rejection]]:
    """As `decode` gives them, with a row for each. Those without a message share a blank one."""
    is_blank = np.array([not one.message for one in translations], bool)
    rows: Ints = np.flatnonzero(~is_blank)
    blank: Ints = np.flatnonzero(is_blank)
    decoded: list[int] = [*rows.tolist(), *blank[:1].tolist()]
    messages = [translations[row].message for row in decoded]
    columns, found = decode(messages, lambda at: timestamp(decoded[at]))
    rejections = {decoded[at]: why for at, why in found.items()}
    if len(blank):
        rejections |= dict.fromkeys(blank.tolist(), found[len(rows)])
        columns = selected(columns, np.where(is_blank, len(rows), (~is_blank).cumsum() - 1))
        assert columns.timestamps is not None
        columns.timestamps[blank] = record_timestamps(map(timestamp, blank.tolist()))
    for row, (message, _, refusal) in enumerate(translations):
        if refusal and message and rejections[row].identified:
            rejections[row] = rejection_of(noun, columns.ids[row], refusal.kind, str(refusal))
        elif refusal:
            rejections[row] = Rejection(refusal.kind, f"{noun}: {refusal!s:.490}", False)
    if isinstance(columns, Events) and any(one.attachment for one in translations):
        columns = columns._replace(attachments=[one.attachment for one in translations])
    return columns, rejections
