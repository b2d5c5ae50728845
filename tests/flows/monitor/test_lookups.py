import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from flows.monitor import lookup
from flows.monitor.lookup import FRESH_SECONDS, MAX_SEARCHES, Lookups
from flows.settings.names import Naming
from flows.settings.tree import Settings
from tests.support.job_outputs import HOSTILE, decision, outcome, publish
from tests.support.jobs import wait_until

NAMING = Naming(("0", "1"))


def answer(lookups, *question):
    wait_until(lambda: lookups.ask(*question).state != "searching")
    return lookups.ask(*question)


def test_the_answer_is_explains_and_a_label_shows_soon(settings, invoke, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    clock = SimpleNamespace(now=0)
    publish(settings.kafka, settings.topics.decisions, [decision()])
    with closing(Lookups(settings, NAMING, lambda: clock.now)) as lookups:
        first = answer(lookups, "a")
        assert (first.state, first.searched) == ("found", 1)
        assert list(first.lines) == invoke(settings, "explain", "a").out.splitlines()
        publish(settings.kafka, settings.topics.outcomes, [outcome(0, "1", "allow", "allow")])
        assert lookups.ask("a", "") == first
        clock.now = FRESH_SECONDS
        assert "1 (came at" in "".join(answer(lookups, "a").lines)
        assert answer(lookups, HOSTILE, HOSTILE).state == "not found"


def test_a_failure_is_an_answer(kafka, topics):
    with closing(Lookups(Settings(kafka=kafka, topics=topics), NAMING)) as lookups:
        failed = answer(lookups, "a")
    assert failed.state == "failed"
    assert "start the job first" in failed.lines[0]


@pytest.fixture
def endless(monkeypatch):
    """Searches that never find anything, and the ids that are being searched for."""
    running = set()

    def search(settings, event_id, key, advance):
        running.add(event_id)
        try:
            while True:
                advance(10)
                time.sleep(0.001)
        finally:
            running.remove(event_id)

    monkeypatch.setattr(lookup, "find_history", search)
    return running


def test_few_searches_run_and_those_that_nobody_awaits_end(endless):
    clock = SimpleNamespace(now=0)
    with closing(Lookups(Settings(), NAMING, lambda: clock.now)) as lookups:
        assert {lookups.ask(name).state for name in "abcde"} == {"searching"}
        wait_until(lambda: lookups.ask("a").searched and lookups.ask("b").searched)
        assert len(endless) == MAX_SEARCHES
        clock.now = 61
        wait_until(lambda: lookups.ask("e").searched and endless == {"e"})
    assert (endless, lookups.ask("f").state) == (set(), "failed")


@pytest.mark.parametrize("question", [("",), ("a" * 1025,), ("a", "k" * 10**6)])
def test_an_impossible_question_starts_no_search(endless, question):
    assert Lookups(Settings(), NAMING).ask(*question).state == "failed"
    assert not endless
