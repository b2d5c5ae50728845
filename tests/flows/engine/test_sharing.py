"""Sharing in one engine: turning it on and off, resets, and keys that are dropped."""

import pytest

from learners.errors import LearnerError
from tests.support.engine import Harness, event, label
from tests.support.traffic import KEYS, tidy_stream

APART, SHARED = ({"decisions": {"sharing": one}} for one in ("none", "shared"))
END = 10**8


def action(job, key):
    """On an event that only a learner blocks."""
    job.play([event(f"probe{len(job.decisions)}", END, 0.45, key=key)])
    return job.decisions[-1]["action"]


def contrary(messages, key):
    """For this key, nothing is ever positive."""
    return [one | {"label": 0} if "label" in one and one["key"] == key else one for one in messages]


def test_turning_it_on_keeps_each_keys_learner_and_helps_new_keys(tmp_path, caplog):
    job = Harness(tmp_path, **APART).play(tidy_stream(3000, keys=["a", "a", "b"]))
    assert [action(job, key) for key in "abc"] == ["block", "block", "allow"]
    before = job.engine.policy.learner.describe(1)["labels_learned"]
    job.restart(**SHARED).restart()
    assert "learn together from now on" in caplog.text
    assert [action(job, key) for key in "abcd"] == ["block"] * 4
    assert job.engine.policy.learner.describe(1)["labels_learned"] == before


def test_turning_it_off_leaves_each_key_its_own_learner_or_the_shared_model(tmp_path):
    stream = contrary(tidy_stream(6000, keys=["a"] * 8 + ["odd"]), "odd")
    job = Harness(tmp_path).play([*stream, event("rare", END, key="rare")])
    assert [action(job, key) for key in ("a", "odd", "rare")] == ["block", "allow", "block"]
    job.restart(**APART).restart()
    expected = ["block", "allow", "block", "allow"]
    assert [action(job, key) for key in ("a", "odd", "rare", "new")] == expected


@pytest.mark.parametrize(("first", "then"), [(APART, SHARED), (SHARED, APART)])
def test_one_key_goes_on_through_a_switch_as_if_there_were_none(tmp_path, first, then):
    stream, folders = tidy_stream(3000), [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
    steady = Harness(folders[0], **first).play(stream)
    switched = Harness(folders[1], **first).play(stream[:4000]).restart(**then).play(stream[4000:])
    differing = sum(
        a["action"] != b["action"]
        for a, b in zip(steady.decisions, switched.decisions, strict=True)
    )
    assert differing < 30
    assert "labels_not_learned" not in switched.counts


def test_labels_of_decisions_by_a_correction_are_learned_after_turning_it_off(tmp_path):
    stream = tidy_stream(8000, delay=2000, keys=[f"k{number}" for number in range(300)])
    cut = sum(one["time"] < 8_000_000 for one in stream)
    job = Harness(tmp_path).play(stream[:cut])
    assert any(one["decided_by"].startswith("key-") for one in job.decisions[-1000:])
    job.restart(**APART).play(stream[cut:]).restart()
    assert len(job.outcomes) == 8000


def test_a_reset_of_all_frees_the_places_of_own_learners(tmp_path):
    job = Harness(tmp_path).play(tidy_stream(2000, keys=KEYS))
    assert len(job.engine.policy.learner.own.held())
    job.engine.reset_all()
    assert not len(job.restart().engine.policy.learner.own.held())


def test_too_many_keys_cannot_be_parted_until_the_limit_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr("learners.engine.policy._SPARE_SLOTS", 0)
    job = Harness(tmp_path).play([event(key, key=key) for key in KEYS])
    with pytest.raises(LearnerError, match=r"raise ledger\.max_keys"):
        job.restart(**APART, ledger={"max_keys": 5})
    assert len(job.restart(**APART, ledger={"max_keys": 6}).engine.keys) == 6


def test_a_reset_takes_back_the_shared_model_only_from_the_one_key_that_taught_it(tmp_path):
    job = Harness(tmp_path).play(tidy_stream(2000, keys=["a"]))
    assert action(job, "b") == "block"
    assert job.engine.reset_key(job.engine.keys.slot("a"))
    assert [action(job, key) for key in "ab"] == ["allow", "allow"]

    later = tidy_stream(2000, keys=["a", "b"])
    job.play([one | {"id": f"x{one['id']}", "time": END + one["time"]} for one in later])
    assert not job.engine.reset_key(job.engine.keys.slot("a"))
    assert job.restart().engine.policy.learner.describe(0)["labels_learned"] == 0
    assert action(job, "a") == "block"
    job.engine.reset_all()
    assert [action(job.restart(), key) for key in "ab"] == ["allow", "allow"]


def test_keys_that_are_dropped_before_their_labels_still_teach_the_rest(tmp_path):
    stream = [one | {"key": one["id"]} for one in tidy_stream(2500)]
    job = Harness(tmp_path, ledger={"max_keys": 5}).play(stream, range(0, 5000, 700))
    assert job.counts["keys_dropped"] == 2495
    assert not job.counts.keys() & {"events_over_key_limit", "labels_not_learned"}
    assert action(job, "new") == "block"


def test_a_blocked_key_recovers_although_chargebacks_never_clear_it(tmp_path):
    job = Harness(tmp_path, feedback={"kind": "chargeback", "mature_after": "5s"})
    job.play([event(n, 1000 * n, 0.01, key=f"k{n % 2}") for n in range(100)])
    for n in range(100, 120):
        job.play([event(n, 1000 * n, 0.01, key="k0"), label(n, 1, 1000 * n + 1, key="k0")])
    chances = job.engine.policy.learner.state["corrections"][0, 0]
    assert chances[0] < 0.1
    job.play([event(n, 120_000, 0.01, key="k0") for n in range(120, 320)])
    assert chances[0] > 0.6
