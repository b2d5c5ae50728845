"""Rows, patches and texts come back as they were saved, from a log that stays bounded."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.errors import DamageError, LearnerError
from learners.keyed_state import KeyedState
from learners.state import chain, keyed
from learners.state.keyed import StoredState
from learners.state.log import Log
from learners.state.patches import apply_patch, make_patch
from learners.state.store import MemoryStore
from learners.state.texts import StoredTexts


def new_log():
    return Log(MemoryStore(), "learners")


def stored_state(log, width, slots=0):
    state = KeyedState({"flag": np.zeros((), bool), "values": np.ones(width, np.float32)})
    state.grow(slots)
    return StoredState(state, log)


def content(stored):
    return {name: stored.state[name][: stored.state.slots].tobytes() for name in ("flag", "values")}


def checkpoint(stored, log):
    saved = stored.save(stored.live_bytes)
    log.start = saved.oldest
    log.delete_before(log.start)
    return saved


def reopened(log, width, saved):
    (stored := stored_state(log, width)).load(saved)
    return stored


@settings(max_examples=50)
@given(st.binary(max_size=70), st.data())
def test_a_patch_gives_what_came_after(before, data):
    after = data.draw(st.binary(min_size=len(before), max_size=len(before)))
    assert apply_patch(before, make_patch(before, after)) == after
    assert apply_patch(before, make_patch(before, after), make_patch(after, before)) == before
    assert make_patch(before, before) == b""


@pytest.mark.parametrize(("cells", "size"), [(1 << 16, 10), ((1 << 16) + 1, 12)])
def test_a_patch_has_only_the_cells_that_changed(cells, size):
    after = (before := np.full(cells, np.nan)).copy()
    after[-1] = 1
    assert len(patch := make_patch(before, after)) == size
    assert apply_patch(before, patch) == after.tobytes()


@pytest.mark.parametrize("patch", [b"x", b"\2\0" + bytes(8), b"\1\0\0\0" + bytes(16), bytes(20)])
def test_a_patch_that_does_not_fit_is_refused(patch):
    with pytest.raises(LearnerError, match="does not fit"):
        apply_patch(bytes(16), patch)


@pytest.mark.parametrize(("width", "copies"), [(3, 0), (1100, 100), (1100, 2)])
@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_rows_come_back_and_idle_ones_do_not_pin_the_log(width, copies, seed):
    random, log = np.random.default_rng(seed), new_log()
    log.store.slack, stored = 0, stored_state(log, width, 20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keyed, "_MOST_COPIED_BYTES", copies * 4500)
        patch.setattr(chain, "_REWRITTEN_BYTES", 0)
        for turn in range(120):
            stored.state.grow(20 + turn // 10)
            for slot in random.integers(0, 6, 4).tolist():
                stored.touch({slot})
                stored.state["values"][slot, random.integers(0, width, 150)] = random.random()
                stored.state["flag"][slot] ^= True
            saved = checkpoint(stored, log)
            assert log.end - log.start < 6 * stored.live_bytes
            if random.random() < 0.1:
                before, stored = content(stored), reopened(log, width, saved)
                assert content(stored) == before
    assert log.start > 0
    other = stored_state(new_log(), width, 2)
    other.adopt(np.array([0, 1]), log, saved, np.array([5, 2]))
    assert (other.state["values"] == stored.state["values"][[5, 2]]).all()


def test_a_checkpoint_writes_only_what_changed():
    stored = stored_state(log := new_log(), 20_000, 10)
    checkpoint(stored, log)
    end = log.end
    stored.touch({1, 2})
    checkpoint(stored, log)
    assert log.end == end
    stored.touch({3})
    stored.state["values"][3, 7] = 5
    checkpoint(stored, log)
    assert 0 < log.end - end < 50


def test_many_small_checkpoints_leave_a_short_chain(monkeypatch):
    monkeypatch.setattr(chain, "_MOST_BLOCKS", 10)
    stored = stored_state(log := new_log(), 1, 50)
    for _ in range(100):
        stored.touch({0})
        saved = checkpoint(stored, log)
        assert len(chain.read_index(log, saved.chain).blocks) <= 12


def test_texts_come_back_and_idle_ones_do_not_pin_the_log():
    random, texts = np.random.default_rng(0), StoredTexts(log := new_log())
    log.store.slack = 0
    for slot, text in enumerate(["a", None, "", "日本", "x" * 5000, "idle"]):
        texts.put(slot, text)
    for turn in range(100):
        texts.put(int(random.integers(2)), None if turn % 3 else "é" * 20 * turn)
        saved = texts.save(texts.live_bytes)
        log.start = saved.oldest
        log.delete_before(log.start)
        before, texts = texts, StoredTexts(log, saved)
        assert (texts.texts, texts.live_bytes) == (before.texts, before.live_bytes)
        assert log.end - log.start < 5 * texts.live_bytes
    assert log.start > 0


@pytest.mark.parametrize(
    ("previous", "count", "entries"),
    [
        *((0, 1, (0, 5)), (-1, 1, (0, 5)), (-1, 0, ()), (-1, 2**31, (0, 5, 1, 5))),
        *((-1, 2, (0, 5, 2, 5)), (-1, 2, (1, 5, 1, 5)), (-1, 2, (0, 5, 1, 2**31))),
        (-1, 2, (0, 4, 1, 6)),
    ],
)
def test_a_block_out_of_range_is_damage(previous, count, entries):
    stored = stored_state(log := new_log(), 1)
    log.append(struct.pack(f"<qI4x{len(entries)}I", previous, count, *entries) + bytes(30))
    with pytest.raises(DamageError):
        stored.load(keyed.SavedKeys(stored.fields, [], chain.SavedChain(2, 0, 0)))
