"""A learner's or the guards' state, as tests read it and as the job stores it."""

import msgspec

from learners.state.keyed import SavedKeys, StoredState
from learners.state.log import Log
from learners.state.store import MemoryStore


def arrays_of(state):
    return {name: state[name][: state.slots] for name in state.initial}


def save_and_load(source, target):
    """Through JSON and a log, as from one process to the next."""
    log = Log(MemoryStore(), "learners")
    text = msgspec.json.encode(StoredState(source, log).save(0))
    again = Log(log.store, "learners", (log.start, log.end))
    StoredState(target, again).load(msgspec.json.decode(text, type=SavedKeys))
