"""A world that answers the job's decisions with chargebacks: on Kafka, or around the engine."""

import re
from collections import deque
from contextlib import closing
from typing import NamedTuple

import numpy as np

from flows.codecs.encoding import Encoder
from flows.codecs.outputs import DECISIONS, OUTCOMES
from flows.estimates.holdout import HoldoutTally, MatureEvents
from flows.estimates.totals import Total
from flows.kafka.topic_reader import BATCH, TopicReader
from flows.monitor.monitor import Monitor
from flows.monitor.tally import Tally
from flows.settings.names import Naming
from flows.settings.tree import Settings
from learners.batch import NO_LABEL
from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import Events, Labels, ScoredBatch, steps_from
from learners.state.store import MemoryStore
from producers.kafka.client import Client
from tests.support.engine import DAY, setup_from
from tests.support.job_outputs import NOON

DELAY = 7 * DAY
_DAYS = 120
_PATIENCE_POLLS = 6000


class Payments(NamedTuple):
    times: np.ndarray
    scores: np.ndarray
    amounts: np.ndarray
    labels: np.ndarray
    delays: np.ndarray


def payments(events, seed, sigma=0.0):
    """Positives grow more common than the scores say, and more so among large amounts."""
    random = np.random.default_rng([seed, events])
    odds, size = random.normal(-2.5, 1.8, events), random.normal(0, sigma, events)
    drift = np.linspace(0, 2.5, events) + 0.3 * size
    return Payments(
        NOON + np.sort(random.integers(0, _DAYS * DAY, events)),
        1 / (1 + np.exp(-odds)),
        (40 * np.exp(size)).round(2),
        (random.random(events) < 1 / (1 + np.exp(-odds - drift))).astype(np.int64),
        random.integers(2 * DAY, 13 * DAY, events),
    )


class Simulated(NamedTuple):
    saving: object
    saved: np.ndarray
    """By event, what was really saved."""
    baseline_costs: np.ndarray
    monitor: object


def simulate(world, seed, monitor=False, **tables):
    """Through the real engine. The estimate gets only the labels that its outcomes have."""
    setup, count = setup_from(**tables), len(world.times)
    engine, encoder = (
        Engine(setup.engine, MemoryStore(), Secrets(str(seed), "salt")),
        Encoder(setup, "job", 0),
    )
    amounts = world.amounts[:, None] if setup.problem.costs.fields else None
    names = "action", "held_back", "baseline", "label_chance", "risk"
    made = {name: np.zeros(count, float if name in names[3:] else int) for name in names}
    seen, due, mature = np.full(count, NO_LABEL), np.full(count, np.inf), 0
    tally = Tally(Naming(setup.vocabulary.labels)) if monitor else None
    # No chargeback comes within the two days of a batch.
    edges = np.flatnonzero(np.diff(world.times // (2 * DAY))) + 1
    for rows in np.split(np.arange(count), edges):
        times = world.times[rows]
        told = np.flatnonzero(due <= times[-1])
        told = told[due[told].argsort()]
        labels = Labels(*_names(told), due[told].astype(np.int64), world.labels[told], 0.0 * told)
        due[told] = np.inf
        blank = np.zeros(len(rows), np.int64), np.empty((len(rows), 0), np.float32)
        own = None if amounts is None else amounts[rows]
        events = Events(*_names(rows), times, *blank, world.scores[rows, None], amounts=own)
        steps = steps_from(np.searchsorted(labels.times, times), len(told))
        decisions, outcomes = engine.process(
            ScoredBatch(events, setup.score(events), labels, steps)
        )
        for name in names:
            made[name][rows] = decisions.table[name][: len(rows)]
        lost = rows[(made["action"][rows] == setup.problem.costs.allow) & (world.labels[rows] == 1)]
        due[lost] = (world.times + world.delays)[lost]
        for group in outcomes:
            answered = np.array(group.ids, np.int64)
            seen[answered] = group.costs.label
            mature = max(mature, answered[group.matches["assumed"] > 0].max(initial=-1) + 1)
        if tally:
            texts = encoder.decisions(events, decisions, rows, rows)
            tally.add_decisions(list(map(DECISIONS.one, texts)), times, 0)
            tally.add_outcomes(0, map(OUTCOMES.one, encoder.outcomes(outcomes)[1]))
    each = np.arange(count)
    matrices = np.broadcast_to(setup.problem.costs.matrices(amounts), (count, 2, 2))
    columns, holdout = (*made.values(), matrices, seen, matrices[each, seen]), HoldoutTally()
    holdout.add(MatureEvents._make(column[:mature] for column in columns))
    cost, baseline = (matrices[each, world.labels, made[name]] for name in ("action", "baseline"))
    return Simulated(
        holdout.saving(), baseline - cost, baseline, tally and tally.mature.of(None).saving
    )


def _names(rows):
    return list(map(str, rows.tolist())), ["default"] * len(rows)


def drive(deployment, job, rows):
    """Sends (arguments of `Client.event`, label if positive) in time order, and a chargeback after
    DELAY for each positive that the running job allowed. Returns its decisions."""
    kafka, topics = deployment.kafka, deployment.topics
    decisions, positives, day = [], deque(), None
    with (
        Client(
            kafka.bootstrap_servers, events_topic=topics.events, labels_topic=topics.labels
        ) as client,
        closing(TopicReader(kafka, [topics.decisions])) as reader,
    ):
        (partition,) = reader.partitions(topics.decisions)
        reader.consumer.assign({partition: 0})

        def decision(number):
            for _ in range(_PATIENCE_POLLS):
                if number < len(decisions):
                    return decisions[number]
                assert job.poll() is None, job.log.read_text()
                decisions.extend(DECISIONS.many(reader.consumer.poll_batch(BATCH, 0.01))[0])
            raise TimeoutError(f"event {number} got no decision: {job.log.read_text()}")

        for number, (event, label) in enumerate(rows):
            if day != (day := event["time"] // DAY):
                # No chargeback overtakes an earlier event, and none lags by over a day.
                client.flush()
                while positives and positives[0][1] + DELAY <= event["time"]:
                    earlier, time, value = positives.popleft()
                    if (made := decision(earlier)).action == next(iter(made.probabilities)):
                        client.label(made.id, value, key=made.key, time=time + DELAY)
                client.flush()
            client.event(number, **event)
            if label is not None:
                positives.append((number, event["time"], label))
        client.flush()
        decision(number)
    return decisions


def printed_saving(text):
    """From `boltzflow estimate`: the mature events, and the saving on them."""
    events = re.search(r"over ([\d,]+) mature events", text)[1]
    found = re.search(r"baseline: (\S+) in all  95%: (\S+) to (\S+)", text).groups()
    return int(events.replace(",", "")), Total(*(float(one.replace(",", "")) for one in found))


def monitored_saving(deployment, settings=None):
    """By a monitor that has none of the job's settings, unless these."""
    given = {} if settings is None else {"models": settings.models}
    with closing(
        Monitor(Settings(kafka=deployment.kafka, topics=deployment.topics, **given))
    ) as monitor:
        monitor.read_written()
        return monitor.figures().mature.saving
