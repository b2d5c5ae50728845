"""Today's job on what released versions left behind. Never write an archive anew."""

import json
from collections import Counter

import pytest

from flows.state.folder import StateFolder
from tests.flows.state import faulty_crash
from tests.flows.state.archives import Topics, as_records, unpacked
from tests.support.command import boltzflow
from tests.support.engine import label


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
        # Added since.
        message.pop("risk", None)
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


def test_a_crashed_job_recovers_and_decides_as_the_release_did(kafka, archive):
    topics = loaded(kafka, archive)
    assert "recovered" in run_to_end(topics, archive, "crashed").stderr
    assert_continued_as_the_release(topics, archive)


def test_a_crash_is_recovered_by_the_rules_of_the_version_that_crashed(kafka, tmp_path):
    unpacked(faulty_crash.NAME, tmp_path, faulty_crash.FOLDER)
    topics = Topics(kafka, stored(tmp_path, "topics"))
    topics.adopt(tmp_path / "crashed")
    labels = [label(f"late-{number}", 1, 400, key="pe") for number in range(10, 20)]
    topics.append(as_records(labels))
    assert "recovered 200 decisions" in run_to_end(topics, tmp_path, "crashed").stderr
    assert [one["id"] for one in topics.output()["outcomes"]] == [f"late-{n}" for n in range(20)]
    boltzflow("resend", **topics.variables)
    run_to_end(topics, tmp_path, "crashed")
    decided = [one["id"] for one in topics.output()["decisions"]]
    assert (len(set(decided)), decided[200:]) == (201, ["nan"])


def test_a_warm_start_decides_as_the_release_did(kafka, archive):
    topics = Topics(kafka, stored(archive, "more"))
    run_to_end(topics, archive, "new", "--warm-start", archive / "warm")
    expected = stored(archive, "warmed")
    assert expected["decisions"][0]["decided_by"] != "threshold"
    for role, messages in topics.output().items():
        assert comparable(messages) == comparable(expected[role])
    events, decisions = events_and_decisions(topics)
    assert decisions == events


def stopped_by_damage(topics, archive):
    """In the records of the latest decisions, which only their labels read."""
    state = StateFolder(archive / "crashed")
    state.upgrade()
    path = state.partition(0) / "records-00000000.bin"
    with path.open("r+b") as file:
        file.seek(state.checkpoints()[0].engine.logs["records"][1] - 4096)
        file.write(bytes(4096))
    stopped = run_to_end(topics, archive, "crashed", check=False)
    assert stopped.returncode == 1
    assert f"{path} is damaged" in stopped.stderr
    return stopped.stderr


def test_after_damage_a_backup_catches_up_and_decides_as_the_release_did(kafka, archive):
    topics = loaded(kafka, archive)
    assert "restore a backup" in stopped_by_damage(topics, archive)
    assert "recovered" in run_to_end(topics, archive, "backup").stderr
    assert_continued_as_the_release(topics, archive)


@pytest.mark.slow
@pytest.mark.parametrize("warm", [True, False])
def test_after_damage_a_new_state_takes_over(kafka, archive, warm):
    topics, old = loaded(kafka, archive), archive / "crashed"
    advice = f"a new --state and --take-over, and keep the learners with --warm-start {old}"
    assert advice in stopped_by_damage(topics, archive)
    flags = "--take-over", "--warm-start", old
    if not warm:
        (old / "partition-1" / "learners-00000000.bin").unlink()
        assert "or leave it out" in run_to_end(topics, archive, "new", *flags, check=False).stderr
        assert not (archive / "new").exists()
    run_to_end(topics, archive, "new", *(flags if warm else flags[:1]))
    events, decisions = events_and_decisions(topics)
    assert decisions == events
    latest = {one["decided_by"] for one in topics.output()["decisions"][-100:]}
    assert bool(latest - {"threshold", "ceiling"}) == warm
