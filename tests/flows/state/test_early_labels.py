"""Labels that wait for their events have their own queue and limit."""

import pytest

from learners.engine import journal
from learners.state import log
from tests.support.engine import Harness, event, label

THRESHOLD = {"name": "threshold"}


@pytest.mark.parametrize("more", [{}, {"assume_label": 0, "assume_after": "1d"}])
def test_a_flood_of_unknown_ids_evicts_no_decision_and_stays_bounded(tmp_path, monkeypatch, more):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 4096)
    harness = Harness(tmp_path, learner=THRESHOLD, ledger={"max_entries": 100} | more)
    harness.play([event(n) for n in range(90)])
    largest, make_room = [0], journal.JournaledQueue._compact

    def measured(queue, wanted):
        make_room(queue, wanted)
        largest.append(len(queue.entries))

    monkeypatch.setattr(journal.JournaledQueue, "_compact", measured)
    for start in range(0, 20_000, 2000):
        flood = [label(f"x{n}", 1) for n in range(start, start + 2000)]
        harness.play(flood, range(0, 2000, 200)).restart()
    assert max(largest) < 1500
    assert sum(path.stat().st_size for path in tmp_path.glob("early-*")) < 20_000
    harness.play([label(n, 1) for n in range(90)])
    assert [one["id"] for one in harness.outcomes] == [one["id"] for one in harness.decisions]
    assert harness.counts == {
        "events_decided": 90,
        "labels_matched": 90,
        "labels_early_waiting": 100,
        "labels_unmatched": 19_900,
    }


def test_past_their_limit_the_oldest_early_labels_go(tmp_path):
    harness = Harness(tmp_path, learner=THRESHOLD, ledger={"max_early_labels": 2})
    harness.play([label(name, 1) for name in "abc"]).restart().play([event(name) for name in "abc"])
    assert [one["id"] for one in harness.outcomes] == ["b", "c"]
    assert harness.counts["labels_unmatched"] == 1


def test_assumed_labels_are_spread_over_messages_as_in_the_first_release(tmp_path):
    """256 entries a message, of which every second here is an early label."""
    limits = {"assume_label": 0, "assume_after": "1m", "early_window": "1s"}
    harness = Harness(tmp_path, learner=THRESHOLD, ledger=limits)
    harness.play([one for n in range(300) for one in (event(n), label(f"x{n}", 1))])
    harness.play([event("soon", 2000)]).restart()
    assumed = [len(harness.play([event(f"late{n}", 100_000)]).outcomes) for n in range(3)]
    assert assumed == [128, 256, 301]
