"""A partition's task in this process, between a source and a sink that are lists."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from flows.job.job import Job
from flows.job.lineups import Lineups
from flows.job.metrics import JobMetrics
from flows.job.published import DECISIONS, OUTCOMES
from flows.job.stopping import Stop
from flows.job.task import PartitionTask
from flows.lineup.resuming import KeptModels
from flows.state.checkpoint import read_checkpoint
from flows.state.folder import StateFolder
from flows.state.identity import new_identity
from flows.state.position import Position
from learners.engine.config import RULES
from tests.support.engine import is_event, setup_from
from tests.support.traffic import as_payments, messy_stream

TOPICS = {role: role for role in ("events", "labels", "decisions")}
MESSAGES = as_payments(messy_stream(400))
MESSAGES[50] |= {"version": 9}


class ListReader:
    def __init__(self, topic, values, start):
        self.topic, self._values, self.next = topic, values, start
        self.high = self.end = len(values)

    at_end = property(lambda self: self.next >= self.end)

    partition = 0

    def timestamps_of(self, records):
        return [-1] * len(records)

    def has_reached(self, high):
        return self.at_end

    def fetch(self, most, seconds=0):
        offsets = range(self.next, min(self.next + 40, self.end))
        self.next += len(offsets)
        return [Record(offset, self._values[offset]) for offset in offsets]

    def passed(self):
        return self.next

    def close(self):
        pass


class Record:
    def __init__(self, offset, value):
        self.offset, self.value = lambda: offset, lambda: value
        self.leader_epoch = self.key = lambda: None


class ListSource:
    reachable, mailbox, topic_ids = True, None, property(lambda self: {})

    def __init__(self):
        texts = [(is_event(one), json.dumps(one).encode()) for one in MESSAGES]
        self._topics = [[text for kind, text in texts if kind == own] for own in (True, False)]

    def ends(self):
        return tuple(map(len, self._topics))

    def open(self, start, ends, mailbox=None):
        return tuple(map(ListReader, TOPICS, self._topics, (start.events, start.labels)))

    def as_at(self, position):
        return nullcontext(self)

    def check(self, position):
        pass

    def commit(self, position, progress):
        self.committed = position.events, position.labels


class ListSink:
    busy = congested = stalled = False

    def __init__(self):
        self.decisions, self.outcomes, self.dead_letters = [], [], []
        self.published = SimpleNamespace(
            partition=0,
            decisions_end=0,
            decisions=lambda *ends: [[DECISIONS.one(one) for one in self.decisions[slice(*ends)]]],
            last_outcome=lambda *_: OUTCOMES.one(self.outcomes[-1]) if self.outcomes else None,
        )

    decisions_end = property(lambda self: len(self.decisions))

    def send(self, output):
        for topic, messages in output._asdict().items():
            getattr(self, topic).extend(messages.values)

    def poll(self):
        pass

    flush = close = poll


def run(folder, sink, batches=10**6, rules=RULES, **tables):
    """Without reaching the end, it stops as a crash would."""
    setup, state, source = (
        setup_from(**tables).under_rules(rules),
        StateFolder(folder),
        ListSource(),
    )
    identity = new_identity(setup, TOPICS, 1)
    identity.job = identity.seed = "test"
    state.create(identity)
    held = state.claim(0)
    lineups = Lineups(state, KeptModels.of(state), setup, stop := Stop(state))
    lineups.close()
    ends = {0: Position()}, {0: None}
    job = Job(setup, lineups, state, state.identity(), stop, JobMetrics(), *ends, None)
    job.metrics.starting(range(1))
    task = PartitionTask(job, held, source, sink)
    while batches and not task.finished:
        if batch := task.next_batch():
            task.send(task.decide(batch, task.processor.score(batch)))
            batches -= 1
    if task.finished:
        task.close()
        assert source.committed == source.ends()
    held.close()
    return sink


@pytest.mark.parametrize("lost_outcomes", [0, 5])
def test_after_a_crash_it_sends_only_what_the_sink_lacks(tmp_path, lost_outcomes):
    expected, sink = run(tmp_path / "steady", ListSink()), run(tmp_path / "a", ListSink(), 8)
    assert 50 < len(sink.decisions) < len(expected.decisions) - 50
    del sink.outcomes[len(sink.outcomes) - lost_outcomes :]
    run(tmp_path / "a", sink)
    assert (sink.decisions, sink.outcomes) == (expected.decisions, expected.outcomes)
    assert set(sink.dead_letters) == set(expected.dead_letters) != set()


def test_it_recovers_under_the_earlier_settings_and_then_takes_up_the_new(tmp_path):
    sink = run(tmp_path, ListSink(), 8)
    before = len(sink.decisions)
    run(tmp_path, sink, learner={"name": "threshold"})
    versions = [json.loads(one)["versions"]["settings"] for one in sink.decisions]
    assert versions == [versions[0]] * before + [versions[-1]] * (len(versions) - before)
    assert versions[0] != versions[-1]
    assert len(set(sink.dead_letters)) == 1


def test_it_recovers_by_the_rules_of_the_version_that_crashed(tmp_path):
    """That one read no baselines or sources, and gave a capacity's places to the earliest."""
    tables = {"guards": {"capacity_per_hour": {"block": 4}}}
    old, new = (run(tmp_path / str(rules), ListSink(), 8, rules, **tables) for rules in (0, RULES))
    before = list(old.decisions)
    assert before != new.decisions
    run(tmp_path / "0", old, **tables)
    assert old.decisions[: len(before)] == before
    assert len(old.decisions) == len(run(tmp_path / str(RULES), new, **tables).decisions)
    assert read_checkpoint(tmp_path / "0" / "partition-0").engine.rules == RULES


@pytest.mark.parametrize("shadow", [False, True])
def test_the_earlier_rules_leave_the_baseline_unguarded(tmp_path, shadow):
    """Or an outcome would contradict the decision that the crashed version had published."""
    guards = {"capacity_per_hour": {"block": 4}, "allow_below": 0.6, "shadow": shadow}

    def baselines(name, **tables):
        made = map(json.loads, run(tmp_path / name, ListSink(), rules=0, **tables).decisions)
        return [(one["baseline"], one.get("proposed_baseline")) for one in made]

    assert baselines("guarded", guards=guards) == baselines("bare")
