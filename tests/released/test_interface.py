import json
from pathlib import Path

import pytest

from flows.cli import app
from flows.job import metrics
from producers import Client
from tests.released.breaks import breaks
from tests.released.interface import interface

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")
}
FIRST = RELEASES["0.1.0"]
JUSTIFIED = {
    "0.1.0": [
        # It is still 10,000 wherever keys learn apart, as they do in every earlier state.
        "setting ledger max_keys: default was 10000, and is None",
        # The bank has far less regret where the world changes. A stored state keeps what it
        # learned, a crash is recovered by `earlier_defaults`, and 100000 decides as before.
        "learner exp4s interval: default was 100000, and is None",
    ],
}
"""By release, the breaks that were made on purpose."""


def test_all_that_was_released_is_still_there():
    present = interface()
    found = {version: list(breaks(released, present)) for version, released in RELEASES.items()}
    assert found == {version: JUSTIFIED.get(version, []) for version in RELEASES}


def test_changes_to_the_code_are_found(monkeypatch):
    monkeypatch.setattr(app, "COMMANDS", [name for name in app.COMMANDS if name != "check"])
    monkeypatch.setattr(Client, "retract", lambda self, event, *, key="default", time=None: None)
    counter = metrics._counter
    monkeypatch.setattr(metrics, "_counter", lambda name, *rest: counter(f"x_{name}", *rest))
    assert set(breaks(FIRST, interface())) >= {
        "boltzflow check --models: gone",
        "python producers.Client.retract id: gone",
        "python producers.Client.retract event: new and required",
        "metric boltzflow_labels_total matched: gone",
    }


@pytest.mark.parametrize(
    ("name", "facts", "broken"),
    [
        ("boltzflow run --state", {"required": True}, True),
        ("boltzflow backtest --out", {"required": False}, False),
        ("boltzflow backtest --learner", {"repeats": False}, True),
        ("boltzflow run --new", {"required": False}, False),
        ("boltzflow run --new", {"required": True}, True),
        ("boltzflow new --flag", {"required": True}, False),
        ("setting job start", {"default": "latest"}, True),
        ("setting job log_format", {"takes": ["'json'"]}, True),
        ("setting job log_format", {"takes": ["'json'", "'text'", "'xml'"]}, False),
        ("setting models threads", {"highest": 8}, True),
        ("setting models threads", {"highest": 1024}, False),
        ("setting decisions seed", {"lowest": 0}, True),
        ("message Label time", {"required": True}, True),
        ("message Decision time", {"gives": ["int", "none"]}, True),
        ("message Outcome cost", {"gives": ["float"]}, False),
        ("message Decision new", {"always": True}, False),
        ("dead letter for not JSON", {"kind": "unreadable"}, True),
        ("metric boltzflow_keys", {"labels": []}, True),
        ("python producers.Client.label label", {"position": 1}, True),
    ],
)
def test_what_counts_as_a_break(name, facts, broken):
    assert "new" in name or name in FIRST
    found = list(breaks(FIRST, FIRST | {name: FIRST.get(name, {}) | facts}))
    assert [line.partition(":")[0] for line in found] == [name] * broken
