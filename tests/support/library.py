"""Sends the tests' messages through `boltzflow.Engine`."""

import msgspec

from tests.support.engine import is_event


def send(engine, messages):
    """One call for each. Returns the decisions."""
    decisions = []
    for message in messages:
        fields = {name: value for name, value in message.items() if name != "retract"}
        if is_event(message):
            decisions.append(engine.decide(**fields))
        else:
            (engine.retract if "retract" in message else engine.learn)(**fields)
    return decisions


def comparable(messages):
    """As dicts, without the job's id and the offsets."""
    own = ("versions", "offsets", "job")
    dicts = map(msgspec.to_builtins, messages)
    return [{name: value for name, value in one.items() if name not in own} for one in dicts]
