"""A saved engine and an operator's snapshot, as a version left them, with what came next.

`python -m tests.flows.library.released` writes those of the present state format.
"""

import shutil
import tempfile
from pathlib import Path

import msgspec

from boltzflow import Engine
from flows.library import operators
from flows.library.options import IN_MEMORY, settings_from
from flows.settings.setup import load_setup
from flows.state.files import FORMAT
from tests.support.library import comparable, send
from tests.support.traffic import messy_stream

ARCHIVES = Path(__file__).parent / "releases"
OPTIONS = {"fp_cost": 1.2, "max_fpr": 0.4, "seed": 5}


def operator_state(snapshot=None):
    setup = load_setup(settings_from(None, OPTIONS, IN_MEMORY))
    return operators._DecideLogic(setup, None, 1, operators._SnapshotModels(), snapshot)


def through_operator(state, messages):
    """The decisions."""
    (route,) = operators._routes(state._setup, 1, 0)
    (output,), _ = state.on_batch([routed for one in messages for _, routed in route(one)])
    return list(map(msgspec.json.decode, output[0]))


def write(folder):
    messages = messy_stream(1600, keys=["pe"])
    before, after = messages[:-200], messages[-200:]
    send(engine := Engine(**OPTIONS), before)
    engine.save(folder / "engine")
    through_operator(state := operator_state(), before)
    rest = state.snapshot(), after, comparable(send(engine, after))
    (folder / "rest.msgpack").write_bytes(msgspec.msgpack.encode(rest))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(ARCHIVES / f"format-{FORMAT}", "xztar", scratch)
