"""At `ledger.max_keys`, the idlest key makes way for a new one."""

import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flows.state.checkpoint import capture, commit
from flows.state.folder import StateFolder
from flows.state.identity import new_identity
from flows.state.inspection import key_names
from flows.state.position import Position
from flows.state.warm import WarmStart
from learners.engine import engine
from learners.engine.keys import OVERFLOW
from tests.support.engine import Harness, event, label, setup_from

APART = {"decisions": {"sharing": "none"}}
SMALL = {"learner": {"name": "boltzmann"}}


class Dropping(Harness):
    """With any idle time and rules. `orphans` has the ledger's numbers of orphaned matches."""

    def __init__(self, folder, idle=0, rules=2, **tables):
        self._changes, self.orphans = {"min_key_idle": idle, "rules": rules}, []
        super().__init__(folder, **tables)

    def _open(self, setup, saved):
        super()._open(replace(setup, engine=replace(setup.engine, **self._changes)), saved)

    def _play_batch(self, messages, is_short):
        update = engine.decide_and_update

        def watched(config, policy, part):
            assert not (part.orphaned & part.learnable).any()
            self.orphans += part.matches["entry"][part.orphaned].tolist()
            return update(config, policy, part)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(engine, "decide_and_update", watched)
            super()._play_batch(messages, is_short)

    def reset(self, key):
        if key in self.engine.keys:
            self.engine.reset_key(self.engine.keys.slot(key))
        return self


def events(keys, time=0):
    return [event(f"{time}-{n}", time, key=key) for n, key in enumerate(keys)]


def stream(seed):
    random, messages, due = np.random.default_rng(seed), [], []
    for n in range(120):
        key, time = f"k{random.zipf(1.4) % 9}", n // 3 * 1000
        messages.append(event(f"e{n}", time, random.random(), key=key))
        due.append((f"e{n}", key))
        name, key = due[max(0, n - int(random.integers(12)))]
        messages.append(label(name, int(random.integers(2)), time, key=key))
    return messages


@pytest.mark.parametrize(
    ("idle", "tables"),
    [(0, {}), (2000, {"guards": {"max_fpr": 0.2}}), (1000, {"feedback": {"kind": "selective"}})],
)
@settings(max_examples=3, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.lists(st.integers(0, 240), min_size=4, max_size=12))
def test_batches_and_restarts_change_nothing(idle, tables, seed, places):
    messages, results = stream(seed), []
    for cuts, restarts in (([], []), (places, places[:3])):
        with tempfile.TemporaryDirectory() as folder:
            job = Dropping(Path(folder), idle, ledger={"max_keys": 3}, **tables)
            for start, end in pairwise(sorted({0, 60, 120, *cuts, len(messages)})):
                job.play(messages[start:end], range(1, end - start) if cuts and start % 2 else ())
                if end in (60, 120):
                    job.reset("k1").reset("k2")
                if end in restarts:
                    job.restart()
            results.append((job.result(), job.orphans))
    assert results[0] == results[1]
    assert job.counts["keys_dropped"] > 0


def test_the_idlest_key_goes_once_it_has_been_idle_for_the_label_window(tmp_path):
    job = Harness(tmp_path, ledger={"max_keys": 3, "label_window": "10s"}, **SMALL)
    job.play(events("abca") + events("dd", 9999)).restart()
    assert (job.engine.keys.names, job.counts["events_over_key_limit"]) == ([*"abc", OVERFLOW], 2)
    job.play(events("de", 10_000))
    assert (set(job.engine.keys.names), job.counts["keys_dropped"]) == ({*"ade", OVERFLOW}, 2)


def test_earlier_rules_drop_no_key(tmp_path):
    job = Dropping(tmp_path, rules=1, ledger={"max_keys": 1}, **SMALL).play(events("ab"))
    assert job.engine.keys.names == ["a", OVERFLOW]


def test_labels_of_a_dropped_key_give_outcomes_and_teach_no_other_key(tmp_path):
    job = Dropping(tmp_path, ledger={"max_keys": 1}, guards={"max_fpr": 0.2}, **APART)
    job.play([*events("aa"), label("0-0", 1, key="a"), *events("b", 1)]).play(events("c", 2))
    assert job.engine.keys.slot("c") == 0
    guards = job.engine.policy.guards.state
    before = job.learned, guards.export(0)
    job.play([label("0-1", 0, 3, key="a"), label("1-0", 0, 3, key="b")])
    assert (job.learned, guards.export(0)) == before
    assert (len(job.outcomes), job.counts["labels_not_learned"], job.orphans) == (3, 2, [1, 2])


def test_labels_from_before_a_reset_are_never_orphans(tmp_path):
    job = Dropping(tmp_path, ledger={"max_keys": 1}, **SMALL)
    for time, key in enumerate("abcde"):
        job.play(events(key, time)).reset(key if key in "ace" else "none").restart()
    job.play([label(f"{time}-0", 1, 9, key=key) for time, key in enumerate("abcde")])
    assert (job.counts["labels_not_learned"], job.orphans) == (5, [1, 3])


def test_a_parked_learner_forgets_a_dropped_key_too(tmp_path):
    limit = {"ledger": {"max_keys": 1}} | APART
    job = Dropping(tmp_path, **limit).play(events("a"))
    fresh = job.learned["a"]
    job.play([label("0-0", 1, key="a")]).restart(**limit, **SMALL)
    job.play(events("b", 1)).play(events("c", 2)).restart(**limit).play(events("c", 3))
    assert job.learned["c"]["bins"] == fresh["bins"]


def test_the_manifest_does_not_grow_with_the_keys(tmp_path):
    job, sizes = Harness(tmp_path, learner={"name": "threshold"}), []
    for count in (2, 2000):
        job.play(events(map(str, range(count)))).engine.reset_key(count - 1)
        sizes.append(len(msgspec.json.encode(job.engine.snapshot())))
    assert sizes[1] < sizes[0] + 150


def test_a_warm_start_keeps_the_most_recent_keys_in_their_order(tmp_path, caplog):
    state = StateFolder(tmp_path / "old")
    state.create(new_identity(setup_from(**SMALL), {}, 1))
    state.partition(0).mkdir()
    old = Harness(state.partition(0), **SMALL).play([*events("abcb"), label("0-1", 1, key="b")])
    commit(state.partition(0), *capture(old.engine, old.setup, Position()))
    assert key_names(state, 0, state.checkpoints()[0]) == [*"abc"]
    old.play(events("cb", 5))
    commit(state.partition(0), *capture(old.engine, old.setup, Position()))
    new = Dropping(tmp_path, ledger={"max_keys": 2}, **SMALL)
    WarmStart(state, new.setup).fill(new.engine, 0, 1)
    assert new.learned == {key: old.learned[key] for key in "bc"}
    assert "without its 1 idlest keys" in caplog.text
    assert set(new.restart().play(events("d", 9)).engine.keys.names) == {"b", "d"}
