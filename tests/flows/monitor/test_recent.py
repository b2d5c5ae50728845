import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.monitor import recent as recent_module
from flows.monitor.recent import LONGEST, Newest, Recent
from producers.messages.times import EARLIEST, LATEST, duration
from tests.support.job_outputs import NOON


def filled(keys, times, batches=1):
    recent = Recent(1)
    for rows in np.array_split(np.arange(len(keys)), batches):
        recent.end = int(times[rows].max(initial=recent.end))
        recent.add(keys[rows], times[rows], np.ones((len(rows), 1)))
        recent.cells()
    return recent


def stream(seed, length, count=2000):
    random = np.random.default_rng(seed)
    return random.integers(0, 5, count), np.sort(NOON + random.integers(0, length, count))


@given(st.integers(0, 99), st.sampled_from(["5s", "10m", "1d", "90d"]), st.integers(1, 9))
def test_a_window_holds_exactly_the_events_since_its_start(seed, length, batches):
    keys, times = stream(seed, duration(length))
    recent = filled(keys, times, batches)
    for window in map(duration, ("1m", "15m", "1h", "24h", "30d")):
        start = recent.window_start(window)
        assert 0.99 * window < recent.end - start < 1.2 * window
        expected = np.bincount(keys[times >= start], minlength=5)
        assert recent.cells().since(start).by_key(5)[:, 0].tolist() == expected.tolist()
    assert all(map(np.array_equal, recent.cells(), filled(keys, times).cells()))
    assert recent.cells().starts[0] > recent.end - 1.1 * LONGEST


def test_periods_lengthen_sooner_when_there_are_many_cells(monkeypatch):
    usual = len(filled(*stream(0, duration("2h"))).cells().keys)
    monkeypatch.setattr(recent_module, "MAX_CELLS", 50)
    cells = filled(*stream(0, duration("2h")), batches=7).cells()
    assert len(cells.keys) < 0.7 * usual
    assert cells.sums.sum() == 2000


@pytest.mark.parametrize("wild", [EARLIEST, LATEST, NOON + duration("20h")])
def test_a_few_wild_times_do_not_move_the_stream(wild):
    newest = Newest()
    newest.add(0, [*range(NOON, NOON + 100_000, 1000), wild, wild])
    newest.add(1, [LATEST])
    assert newest.time == NOON + 99_000
