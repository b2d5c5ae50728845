"""The envelopes of change-data capture, of which only some messages are new rows."""

from typing import NamedTuple

from flows.operations.proposal.draft import Draft
from flows.operations.proposal.fields import Fields


class Envelope(NamedTuple):
    """Where a tool puts the kind of change and the row, and what it calls each kind."""

    operation: str
    row: str
    inserts: tuple[str, ...]
    update: str
    others: tuple[str, ...]


_DEBEZIUM = ("c", "r"), "u", ("d", "t", "m")
_ENVELOPES = (
    Envelope("op", "after", *_DEBEZIUM),
    Envelope("payload.op", "payload.after", *_DEBEZIUM),
    # Debezium's rows after ExtractNewRecordState.
    Envelope("__op", ".", *_DEBEZIUM),
    Envelope("payload.__op", "payload", *_DEBEZIUM),
    # Maxwell, GoldenGate and AWS DMS.
    Envelope("type", "data", ("insert",), "update", ("delete",)),
    Envelope("op_type", "after", ("I",), "U", ("D", "T")),
    Envelope("metadata.operation", "data", ("insert", "load"), "update", ("delete",)),
)


def unwrapped(draft: Draft, fields: Fields, *, updates: bool) -> Fields:
    """The rows that count. An update repeats an event, but may give or correct a label."""
    for operation, row, inserts, update, others in _ENVELOPES:
        kinds = {*inserts, update, *others}
        if row in fields.objects and fields.is_most(
            one in kinds for one in fields.texts(operation)
        ):
            where = {operation: (*inserts, update) if updates else inserts}
            draft.propose("where", where)
            return fields.where({**where}, row)
    return fields
