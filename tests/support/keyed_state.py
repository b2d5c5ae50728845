"""A learner's or the guards' state, as tests read it and as the job stores it."""

import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from flows.state.keyed import SavedKeys, StoredState
from flows.state.log import Log


def arrays_of(state):
    return {name: state[name][: state.slots] for name in state.initial}


def save_and_load(source, target):
    """Through JSON and the files, as from one process to the next."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(Log(Path(folder), "learners")) as log:
            text = msgspec.json.encode(StoredState(source, log).save(0))
            extent = log.start, log.end
        with closing(Log(Path(folder), "learners", extent)) as log:
            StoredState(target, log).load(msgspec.json.decode(text, type=SavedKeys))
