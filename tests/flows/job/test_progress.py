from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.codecs.outputs import PROGRESS
from flows.job.progress import ProgressReporter, encode
from flows.messages import PROGRESS_BYTES, Limits, Names, Start
from learners.engine.counts import COUNTS
from producers.messages.times import LATEST
from tests.support.engine import setup_from
from tests.support.progress import described, progress


class ReleasedProgress(msgspec.Struct):
    """As version 0.1.0 writes and reads it."""

    version: int
    time: int
    waiting: int
    keys: int
    counts: dict[str, int]


names = st.builds(
    lambda word, length, many: tuple(f"{word * length}{n}" for n in range(many)),
    st.sampled_from(["a", "é", "\0", "😀"]),
    st.sampled_from([1, 30, 5000]),
    st.sampled_from([2, 40, 300]),
)


@given(names, names, names, names)
def test_it_fits_whatever_the_names_and_the_released_version_reads_it(
    labels, actions, models, limited
):
    counts = dict.fromkeys(COUNTS, 10**15)
    job = described(
        decisions_topic="d" * 249,
        currency=limited[0],
        names=Names(labels, actions, labels[0], actions[1:], models),
        limits=Limits(0.01, dict.fromkeys(limited, 5)),
    )
    starts = [Start(LATEST, LATEST, "s" * 12, True, True, True)] * 8
    text = encode(progress(job=job, counts=counts, recent_labels=counts, starts=starts))
    assert len(text) <= PROGRESS_BYTES
    assert msgspec.json.decode(text, type=ReleasedProgress).counts == counts
    assert PROGRESS.one(text).job.names in (
        None,
        job.names,
        Names(*msgspec.structs.astuple(job.names)[:4]),
    )


def test_many_models_do_not_push_out_the_labels():
    given = Names(("ham", "spam"), ("allow", "block"), models=("a-long-name.txt",) * 500)
    found = PROGRESS.one(encode(progress(job=described(names=given)))).job.names
    assert (found.labels, found.models) == (given.labels, ())


def test_the_released_versions_progress_is_read():
    found = PROGRESS.one(msgspec.json.encode(ReleasedProgress(1, 2, 3, 4, {"events_dead": 5})))
    assert (found.counts, found.job, found.phase) == ({"events_dead": 5}, None, "running")


@pytest.fixture
def report():
    """Lets some seconds pass, in which the counts gain."""
    clock, counts = SimpleNamespace(now=0), dict.fromkeys(COUNTS, 1000)
    engine = SimpleNamespace(
        counters=SimpleNamespace(by_name=counts.copy), ledger=SimpleNamespace(waiting=0), keys=[]
    )
    reporter, setup = ProgressReporter("j1", lambda: clock.now), setup_from()

    def after(seconds, lag=0, **gains):
        clock.now += seconds
        counts.update({name: counts[name] + gain for name, gain in gains.items()})
        return reporter.report(setup, engine, SimpleNamespace(time=0, starts=[]), lag, 0)

    after(0)
    return after


def test_recent_counts_begin_at_the_start_and_forget(report):
    first = report(60, events_dead=7, labels_expired=3)
    assert (first.recent_events, first.recent_labels) == ({"events_dead": 7}, {"labels_expired": 3})
    later = [report(60) for _ in range(70)]
    assert [bool(one.recent_events) for one in later] == [True] * 9 + [False] * 61
    assert [bool(one.recent_labels) for one in later] == [True] * 59 + [False] * 11


def test_a_burst_is_judged_by_the_rate_at_which_it_is_worked_off(report):
    assert report(3600, lag=50_000).behind == 0
    assert report(5, lag=40_000, events_decided=10_000).behind == 20_000
    assert report(95, lag=40_000).behind == 400_000
    assert report(5, lag=100, events_decided=39_900).behind == 0


def test_a_slow_job_announces_longer_pauses(report):
    assert [report(seconds).interval for seconds in (1, 12, 999, 5)] == [5000, 12_000, 30_000, 5000]
