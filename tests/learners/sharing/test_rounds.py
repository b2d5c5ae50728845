"""The control log's rounds, and what partitions make of them."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flows.codecs.control import decode_report, encode_report
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.sharing.exchange import Exchange, Link
from learners.sharing.replica import RoundCache
from learners.sharing.rounds import NEVER, NOT_AWAITED, Report, Rounds, Schedule
from tests.support.batches import noisy_stream

PROBLEM = Problem(CostModel(1 - np.eye(2)), shared=True)


def report(partition, next_time, **more):
    return Report(
        **{"lineage": "", "first": 0, "count": 0, "lessons": b"", "time": NEVER} | more,
        partition=partition,
        next_time=next_time,
    )


class Partition:
    def __init__(self, number, seed=None):
        self.learner = build_learner("adaptive", PROBLEM)
        if seed is not None:
            self.learner.process(noisy_stream(self.learner, seed, seed))
        self.exchange = Exchange(self.learner, Link(number, 3, RoundCache()), "", None)

    def reports(self, events, seed, most_bytes=10**6, live=False, next_time=5000):
        self.learner.process(noisy_stream(self.learner, events, seed, keys=2))
        self.exchange.note_time(100)
        return self.exchange.reports(next_time, 100, most_bytes, live=live)

    def model_after(self, log, time=NOT_AWAITED):
        for offset, record in enumerate(log):
            self.exchange.receive(offset, decode_report(encode_report(record)))
        self.exchange.catch_up(time)
        self.exchange.adopt_before(time)
        self.learner.process(noisy_stream(self.learner, 1, 0, labelled=0))
        return self.learner.model


def test_a_round_closes_when_all_are_through_or_given_up():
    rounds = Rounds(Schedule.first(3))
    assert not rounds.add(0, report(0, 7000))
    assert not rounds.add(1, report(1, NOT_AWAITED))
    assert rounds.awaited() == [2]
    first = rounds.add(2, report(2, 2500)).after
    assert first.start == 2500 < first.end <= 3500
    assert rounds.awaited() == [2]
    assert rounds.add(3, report(0, 7000, given_up=(1, 2))).after.start == 7000
    assert not rounds.add(4, report(2, 4000))
    assert rounds.awaited() == [0]


def test_a_long_stretch_without_events_takes_few_rounds():
    rounds, closed = Rounds(Schedule.first(1)), 0
    for offset, minute in enumerate(range(14 * 24 * 60)):
        if (time := 60_000 * minute) >= rounds.schedule.end:
            closed += bool(rounds.add(offset, report(0, time, totals=(5000, minute, 0))))
    assert closed < 30


def test_a_live_report_waits_for_nobody():
    assert Rounds(Schedule.first(3)).add(0, report(1, NOT_AWAITED, live=True))


@settings(max_examples=5, deadline=None)
@given(st.permutations(range(3)), st.integers(1, 5000))
def test_neither_the_order_nor_the_size_of_a_rounds_reports_matters(order, most_bytes):
    def model(order, most_bytes):
        log = [one for n in order for one in Partition(n).reports(20 + n, n, most_bytes)]
        return Partition(0).model_after(log)

    expected = model(range(3), 10**6)
    assert expected.state["totals"][0, 0] == 63
    assert model(order, most_bytes).export() == expected.export()


def test_lessons_that_come_again_are_learned_once():
    once = Partition(1).reports(30, 0, live=True)
    again = Partition(1).reports(30, 0, most_bytes=2000, live=True)
    assert (
        Partition(0).model_after(once + again).export() == Partition(0).model_after(once).export()
    )


def test_no_event_is_decided_with_labels_of_its_time_or_later():
    log = Partition(1).reports(30, 0, live=True)
    assert Partition(0).model_after(log, time=100).labels == 0
    assert Partition(0).model_after(log, time=101).labels > 0


def test_own_labels_that_the_log_lacks_outlast_an_adoption():
    own = Partition(0)
    own.reports(10, 1)
    assert own.model_after(Partition(1).reports(30, 0, live=True)).state["totals"][0, 0] == 40


def test_partitions_that_start_with_models_agree_on_the_one_with_most_labels():
    partitions = [Partition(number, seed) for number, seed in enumerate((20, 50, 30))]
    log = [one for each in partitions for one in each.exchange.reports(0, 0, 10**6, live=True)]
    assert [each.model_after(log).labels for each in partitions] == [50] * 3


@pytest.mark.parametrize("change", ["cut", "label", "nan", "seed", "partition", "lineage"])
def test_a_record_that_cannot_be_right_teaches_nothing(change, caplog):
    sender = Partition(1)
    (record,) = sender.reports(5, 0, live=True)
    lessons = sender.learner.lessons.read(record.lessons).copy()
    lessons["update"]["label"][2] += 2 * (change == "label")
    lessons["scores"][1] *= np.nan if change == "nan" else 1
    changes = {
        "cut": {"lessons": record.lessons[:-1]},
        "seed": {"seed": b"short", "seed_labels": 9},
        "partition": {"partition": 3},
        "lineage": {"lineage": "another job's"},
    }.get(change, {"lessons": lessons.tobytes()})
    assert Partition(0).model_after([msgspec.structs.replace(record, **changes)]).labels == 0
    assert ("is ignored" in caplog.text) == (change not in ("partition", "lineage"))
