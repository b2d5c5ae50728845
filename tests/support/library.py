"""Sends the tests' messages through `boltzflow.Engine`."""

import msgspec

from tests.support.engine import is_event


def send(engine, messages):
    """One call for each. Returns the decisions."""
    decisions = []
    for message in messages:
        fields = dict(message)
        if is_event(message):
            amounts = {"amount": fields.pop("amount")} if "amount" in fields else None
            decisions.append(engine.decide(**fields, fields=amounts))
        elif fields.pop("retract", False):
            fields.pop("cost", None)
            engine.retract(**fields)
        else:
            engine.learn(**fields)
    return decisions


def comparable(messages):
    """As dicts, without the job's id and the offsets."""
    own = ("versions", "offsets", "job")
    dicts = map(msgspec.to_builtins, messages)
    return [{name: value for name, value in one.items() if name not in own} for one in dicts]
