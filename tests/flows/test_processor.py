"""What a partition says about the messages that it cannot use."""

import json
import logging
from functools import partial

import numpy as np
import pytest
from confluent_kafka import Producer

from flows.codecs.codec import Decoded
from flows.codecs.decoding import Decoder
from flows.codecs.outputs import DEAD_LETTERS, DECISIONS
from flows.losses import LossLog
from flows.processor import MicroBatch, Processor
from learners.engine.engine import Engine
from learners.state.store import MemoryStore
from producers.kafka.connection import librdkafka_config
from tests.support.engine import DAY, HOUR, SECRETS, event, is_event, label, setup_from
from tests.support.jobs import Deployment
from tests.support.linear import UNSCORABLE, linear_models
from tests.support.traffic import messy_stream, tidy_stream

PRESENT = 1_772_323_200_000


class Partition:
    """A processor whose records are all written at `timestamp`, on a wall clock of our own."""

    def __init__(self, **tables):
        self.setup, self.seconds, self.timestamp = setup_from(**tables), 0.0, PRESENT
        self._offsets = {True: 0, False: 0}
        self.engine = Engine(self.setup.engine, MemoryStore(), SECRETS)
        with pytest.MonkeyPatch.context() as patch:
            timed = partial(LossLog, seconds=lambda: self.seconds)
            patch.setattr("flows.processor.LossLog", timed)
            self.processor = Processor(self.setup, self.engine, "job", 3)

    def play(self, messages):
        kinds, decoder = np.array([is_event(one) for one in messages], bool), Decoder(self.setup)
        before, first_label = (~kinds).cumsum()[kinds], self._offsets[False]
        events = self._taken(decoder.events, messages, True)
        labels = self._taken(decoder.labels, messages, False)
        batch = MicroBatch(events, labels, before, first_label)
        return self.processor.process(batch, self.processor.score(batch))

    def run(self, messages, per_second=100):
        for start in range(0, len(messages), per_second):
            self.play(messages[start : start + per_second])
            self.wait(1)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.seconds += 1
            self.processor.report_losses()

    def close(self):
        self.processor.report_losses(final=True)
        self.engine.close()

    def _taken(self, decode, messages, events):
        values = [json.dumps(one).encode() for one in messages if is_event(one) == events]
        columns, rejections = decode(values, lambda row: self.timestamp)
        offsets = np.arange(len(values)) + self._offsets[events]
        self._offsets[events] += len(values)
        topic = "events" if events else "labels"
        return Decoded(topic, offsets, values, lambda row: b"pe", columns, rejections)


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.INFO, "flows.losses")
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "flows.losses" and record.levelno == logging.WARNING
    ]


@pytest.mark.parametrize("fallback", [None, "block"])
def test_an_event_without_a_score_is_a_dead_letter_and_changes_no_other(tmp_path, fallback):
    models = {"path": str(linear_models(tmp_path / "models"))}
    messages = tidy_stream(60, delay=3)
    for number, message in enumerate(filter(is_event, messages)):
        features = {3: UNSCORABLE, 4: [1]}.get(number % 10, [message["scores"], -0.3])
        message["features"] = features
    bad = [one for one in messages if one.get("features") in (UNSCORABLE, [1])]
    whole, piecemeal, clean = (
        Partition(models=models, decisions={"fallback": fallback}) for _ in range(3)
    )

    output = whole.play(messages)
    letters = list(map(DEAD_LETTERS.one, output.dead_letters.values))
    assert [one.kind for one in letters] == ["no_score", "wrong_width"] * 6
    assert [one.message for one in letters] == [json.dumps(one).encode() for one in bad]
    assert (letters[0].topic, letters[0].offset, letters[0].key) == ("events", 3, b"pe")
    assert whole.engine.counters.by_name()["events_dead"] == 12

    decisions = list(map(DECISIONS.one, output.decisions.values))
    assert output.decisions.keys == ["pe"] * (60 if fallback else 48)
    assert all(one.id == f"e{one.offsets.event}" for one in decisions)
    fallen = [(one.id, one.action) for one in decisions if one.decided_by == "fallback"]
    assert fallen == [(one["id"], fallback) for one in bad if fallback]
    assert output.outcomes == clean.play([one for one in messages if one not in bad]).outcomes

    # Recovery cuts the same input into other batches.
    parts = [piecemeal.play([message]) for message in messages]
    for topic, sent in enumerate(output):
        assert [value for part in parts for value in part[topic].values] == sent.values


def test_each_distinct_dead_letter_has_its_own_key():
    messages = [event("a", scores=7), label("a", 7)] * 2
    first, again, anew = Partition(), Partition(), Partition()
    anew.timestamp += 1
    keys = first.play(messages).dead_letters.keys
    assert again.play(messages).dead_letters.keys == keys
    assert len({*keys, *anew.play(messages).dead_letters.keys}) == 8


def test_a_wild_record_timestamp_leaves_the_output_readable():
    partition = Partition(decisions={"fallback": "allow"})
    partition.timestamp = 2**63 - 1
    output = partition.play([event("a", None), event("b", None, scores=7)])
    assert [DECISIONS.one(value).time for value in output.decisions.values] == [-1, -1]
    assert DEAD_LETTERS.one(output.dead_letters.values[0]).timestamp == -1


def many(make, *arguments, count=200, **fields):
    return [make(number, *arguments, **fields) for number in range(count)]


def ticks(count, start=0, step=HOUR):
    return [event(f"t{start}+{number}", start + number * step) for number in range(count)]


LATE = [*many(event), *ticks(4), *many(label, 1, 3 * HOUR)]
EARLY = [*many(label, 1), *ticks(4), *many(event, 3 * HOUR)]
PAIRED = many(event) + many(label, 1)
KEYED = [event(number, key=number) for number in range(200)]
WORDS = many(event) + many(label, "bad")
BACKFILL = ticks(300, PRESENT - 100 * DAY)
LOSSES = {
    "200 labels came after ledger.label_window": (LATE, {"ledger": {"label_window": "2h"}}, {}),
    "200 labels were dropped while they waited": (EARLY, {"ledger": {"early_window": "1h"}}, {}),
    "190 labels were dropped": (EARLY, {"ledger": {"max_early_labels": 10}}, {}),
    "190 decisions left a full ledger": (many(event), {"ledger": {"max_entries": 10}}, {}),
    "190 events had keys beyond": (KEYED, {"ledger": {"max_keys": 10}}, {}),
    "190 idle keys made way": (
        [event(number, number * 1000, key=number) for number in range(200)],
        {"ledger": {"max_keys": 10, "label_window": "5s"}},
        {},
    ),
    "200 labels gave outcomes but taught nothing": (PAIRED, {"guards": {"freeze": True}}, {}),
    "200 labels have a value that": (WORDS, {}, {"decisions": {"labels": ["good", "bad"]}}),
    "200 labels could not be read": (many(event) + many(label, [1]), {}, PAIRED),
    "200 events could not be decided": (many(event, scores=7), {}, PAIRED),
    "200 labels have found no event: give": (ticks(1) + many(label, 1), {}, PAIRED),
    "200 events have the id of an earlier one": (PAIRED * 2, {}, PAIRED),
    "200 times look like epoch seconds": (many(event, PRESENT // 1000), {}, many(event, PRESENT)),
    "300 events are dated over an hour from": (ticks(9, PRESENT, 1) + BACKFILL, {}, BACKFILL),
    "300 events did not move the stream clock": (ticks(20, PRESENT - DAY, 1) + BACKFILL, {}, []),
}
"""Messages, settings, and the settings or the messages that follow the advice."""


@pytest.mark.parametrize("words", LOSSES)
def test_a_loss_in_bulk_is_said_once_and_its_advice_mends_it(warnings, words):
    messages, tables, mended = LOSSES[words]
    partition = Partition(learner={"name": "boltzmann"}, **tables)
    partition.run(messages, len(messages)).close()
    said = warnings()
    assert sum(line.startswith(f"Partition 3: {words}") for line in said) == 1, said
    messages, tables = (messages, mended) if isinstance(mended, dict) else (mended, {})
    Partition(learner={"name": "boltzmann"}, **tables).run(messages, 1000).close()
    assert warnings() == said


def test_labels_on_another_partition_than_their_events_are_named_within_seconds(warnings):
    partition = Partition().run(PAIRED + many(label, 1, count=30, key="shop"), 1000)
    partition.wait(9)
    assert not warnings()
    partition.wait(1)
    (line,) = warnings()
    assert "30 labels have found no event: the key 'shop' has labels here but no events" in line
    assert "partitioner=murmur2_random" in line


def test_a_lasting_loss_is_said_ever_less_often_and_adds_up(warnings):
    partition = Partition()
    for _ in range(50):
        partition.play(many(label, 7, count=10))
        partition.wait(10)
    partition.close()
    assert [int(line.split()[2]) for line in warnings()] == [10, 60, 120, 240, 70]


def test_good_traffic_does_not_hide_a_loss_that_came_during_a_pause(warnings):
    partition = Partition(learner={"name": "threshold"})
    partition.run(many(label, 7, count=20)).run(many(label, 7, count=60))
    partition.run(tidy_stream(3000), 2000).wait(60)
    assert [line.split()[2] for line in warnings()] == ["20", "60"]


def test_a_good_past_does_not_hide_a_bad_spell(warnings):
    partition = Partition(learner={"name": "threshold"})
    partition.run(tidy_stream(3000), 2000).run(many(label, 7, count=60))
    assert [line.split()[2] for line in warnings()] == ["60"]


def test_ordinary_mess_is_no_warning_but_is_summed_up_at_the_end(warnings, caplog):
    messages = messy_stream(2000)
    messages[100::200] = many(label, 7, count=len(messages[100::200]))
    Partition(feedback={"kind": "selective", "audit": 0.1}).run(messages).close()
    assert not warnings()
    assert f"{len(messages[100::200])} labels have a value" in caplog.messages[-1]


def test_labels_that_all_come_half_a_minute_early_are_no_loss(warnings):
    messages = tidy_stream(1500, delay=-300, step=100)
    messages.insert(0, event("first", messages[0]["time"], key="pe"))
    partition = Partition(learner={"name": "threshold"})
    partition.run(messages[:301], 10).run(messages[301:], 20).close()
    assert partition.engine.counters.by_name()["labels_early_matched"] == 1500
    assert not warnings()


def test_capacities_hold_per_hour_with_times_in_seconds():
    partition = Partition(
        decisions={"actions": ["allow", "block", "review"]},
        costs={"matrix": [[0, 1, 0.1], [1, 0, 0.1]]},
        guards={"capacity_per_hour": {"review": 5}},
    )
    output = partition.play(ticks(720, (PRESENT - DAY) // 1000, 60))
    assert [json.loads(one)["action"] for one in output.decisions.values].count("review") == 60


def test_a_live_partition_loses_no_label_to_a_backfill_or_a_future_run():
    partition = Partition(ledger={"label_window": "1h"})
    future = ticks(1500, PRESENT + 365 * DAY)
    partition.play([*many(event, PRESENT), *BACKFILL, *future, *many(label, 1, PRESENT)])
    assert partition.engine.counters.by_name()["labels_matched"] == 200


@pytest.mark.slow
@pytest.mark.parametrize("partitioner", ["consistent_random", "murmur2_random"])
def test_a_short_run_names_another_partitioner_and_loses_no_label(kafka, tmp_path, partitioner):
    keys = [f"shop-{number % 12}" for number in range(120)]
    with Deployment(kafka, tmp_path, partitions=4) as job:
        job.send([event(number, key=key) for number, key in enumerate(keys)])
        producer = Producer(librdkafka_config(kafka) | {"partitioner": partitioner})
        for number, key in enumerate(keys):
            producer.produce(job.topics.labels, json.dumps(label(number, 1, key=key)), key)
        assert not producer.flush(60)
        said, agree = job.run_to_end().stderr, partitioner == "murmur2_random"
        assert len(job.read("outcomes")) == 120
        assert ("partitioner=murmur2_random" in said) != agree
