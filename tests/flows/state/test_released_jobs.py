"""Today's job on what released versions left behind. Never write an archive anew."""

import json
from collections import Counter

import pytest

from tests.flows.state.archives import Topics
from tests.support.command import boltzflow


def stored(archive, name):
    return json.loads((archive / f"{name}.json").read_text())


def run_to_end(topics, archive, state, *flags, check=True):
    arguments = "--until-end", "--models", archive / "models", "--state", archive / state, *flags
    return boltzflow("run", *arguments, check=check, **topics.variables)


def comparable(messages):
    """Probabilities may differ in a last bit on another processor. A new job has its own id."""
    rounded = json.loads(json.dumps(messages), parse_float=lambda text: round(float(text), 6))
    for message in rounded:
        message.get("versions", message).pop("job")
    return sorted(rounded, key=lambda message: message["key"])


def events_and_decisions(topics):
    """How often each place in the events topic holds an event, and how often it was decided."""
    events = Counter((one[0], one[1]) for one in topics.records("events") if one[-1][-1] == "}")
    offsets = (one["offsets"] for one in topics.output()["decisions"])
    return events, Counter((one["partition"], one["event"]) for one in offsets)


def loaded(kafka, archive):
    topics = Topics(kafka, stored(archive, "topics"))
    topics.append(stored(archive, "more"))
    for state in ("crashed", "backup"):
        topics.adopt(archive / state)
    return topics


def assert_continued_as_the_release(topics, archive):
    before, after = stored(archive, "topics"), stored(archive, "continued")
    assert len({one["decided_by"] for one in after["decisions"]} - {"threshold", "ceiling"}) > 0
    for role, messages in topics.output().items():
        expected = [json.loads(record[-1]) for record in before[role]] + after[role]
        assert comparable(messages) == comparable(expected)
    events, decisions = events_and_decisions(topics)
    assert decisions == events


@pytest.mark.parametrize("state", ["crashed", pytest.param("backup", marks=pytest.mark.slow)])
def test_the_job_recovers_and_decides_as_the_release_did(kafka, archive, state):
    topics = loaded(kafka, archive)
    assert "recovered" in run_to_end(topics, archive, state).stderr
    assert_continued_as_the_release(topics, archive)


def test_a_warm_start_decides_as_the_release_did(kafka, archive):
    topics = Topics(kafka, stored(archive, "more"))
    run_to_end(topics, archive, "new", "--warm-start", archive / "warm")
    expected = stored(archive, "warmed")
    assert expected["decisions"][0]["decided_by"] != "threshold"
    for role, messages in topics.output().items():
        assert comparable(messages) == comparable(expected[role])
    events, decisions = events_and_decisions(topics)
    assert decisions == events
