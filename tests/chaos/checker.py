"""Reads only the topics, plays their input again in the recorded order, and compares."""

import json
from collections import Counter, defaultdict, namedtuple
from contextlib import suppress
from itertools import pairwise

import numpy as np

from flows.amounts import refusals
from flows.codecs.control import decode_report
from flows.codecs.decoding import Decoder
from flows.codecs.encoding import Encoder
from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch, selected, steps_from
from learners.sharing.exchange import Link
from learners.sharing.replica import RoundCache
from learners.state.store import MemoryStore
from tests.chaos.traffic import ABORTED, LIVE
from tests.support.brokers import read_topic

ROLES = ("events", "labels", "decisions", "outcomes", "dead_letters")
_Job = namedtuple("_Job", "topics setup control cache")


def check(kafka, topics, setup):
    """How many messages each topic has, and how many faults of each kind. The seed must be set."""
    partitions, sizes, faults = defaultdict(lambda: defaultdict(list)), Counter(), Counter()
    for role in ROLES:
        for record in read_topic(kafka, getattr(topics, role)):
            partitions[record.partition][role].append(record)
            sizes[role] += 1
    job = _Job(topics, setup, _control_log(kafka, topics, setup), RoundCache())
    sizes["control"] = len(job.control)
    for number, records in partitions.items():
        faults += _check_partition(number, records, job)
    return dict(sizes), dict(faults)


def _control_log(kafka, topics, setup):
    shares = setup.shares and topics.partitions > 1
    records = read_topic(kafka, topics.control_name) if shares else []
    return [(one.offset, decode_report(one.value)) for one in records]


def _check_partition(number, records, job):
    topics, setup, decoder = job.topics, job.setup, Decoder(job.setup)
    events, event_offsets, bad_events = _decoded(decoder.events, records["events"])
    labels, label_offsets, bad_labels = _decoded(decoder.labels, records["labels"])
    if refused := list(refusals(setup, events, setup.score(events))):
        bad_events += event_offsets[refused].tolist()
        kept = np.delete(np.arange(len(event_offsets)), refused)
        events, event_offsets = selected(events, kept), event_offsets[kept]
    decisions, outcomes, letters = (
        [json.loads(record.value) for record in records[role]] for role in ROLES[2:]
    )
    decided = Counter(one["offsets"]["event"] for one in decisions)
    dead = {(topics.events, at) for at in bad_events} | {(topics.labels, at) for at in bad_labels}
    faults = +Counter(
        {
            "decisions missing": len(set(event_offsets.tolist()) - set(decided)),
            "decisions repeated": decided.total() - len(decided),
            "aborted events decided": sum(one["id"].startswith(ABORTED) for one in decisions),
            "dead letters wrong": len(dead ^ {(one["topic"], one["offset"]) for one in letters}),
        }
    )
    read = np.array([one["offsets"]["label"] for one in decisions], np.int64)
    if list(decided) != event_offsets.tolist() or (np.diff(read) < 0).any():
        faults["partitions out of order"] += 1
    if faults or not decisions:
        return faults
    if job.control and len({one["offsets"]["control"] for one in decisions}) < 2:
        faults["partitions that never took up the shared model"] += 1
    faults["live decisions timed out early"] = _timed_out_early(records, outcomes, setup)

    again = _played_again(number, events, labels, event_offsets, label_offsets, decisions, job)
    for role, found, expected in zip(ROLES[2:4], (decisions, outcomes), again, strict=True):
        different = sum(
            one != json.loads(other) for one, other in zip(found, expected, strict=False)
        )
        faults[f"{role} different"] += different + abs(len(found) - len(expected))
    return +faults


def _played_again(number, events, labels, event_offsets, label_offsets, decisions, job):
    """Each decision after the labels and the control records that it says it had seen."""
    setup, partitions = job.setup, job.topics.partitions
    engine = Engine(setup.engine.for_partition(number, partitions), MemoryStore(), Secrets("", ""))
    lineage = job.control[0][1].lineage if job.control else ""
    exchange = engine.link(Link(number, partitions, job.cache), lineage)
    for record in job.control:
        exchange.receive(*record)
    read = np.array([one["offsets"]["label"] for one in decisions], np.int64)
    steps = steps_from(label_offsets.searchsorted(read), len(label_offsets))
    batch, places = (
        ScoredBatch(events, setup.score(events), labels, steps),
        np.flatnonzero(steps >= 0),
    )
    seen = [one["offsets"].get("control") for one in decisions]
    firsts = [at for at in range(len(seen)) if not at or seen[at] != seen[at - 1]]
    encoder, again = Encoder(setup, decisions[0]["versions"]["job"], number), ([], [])
    bounds = pairwise([0, *places[firsts[1:]], len(steps)])
    for (first, end), between in zip(pairwise([*firsts, len(seen)]), bounds, strict=True):
        if exchange:
            exchange.adopt_at(seen[first])
        made, matched = engine.process(part := batch.between(*between))
        again[0].extend(
            encoder.decisions(part.events, made, event_offsets[first:end], read[first:end])
        )
        again[1].extend(encoder.outcomes(matched)[1])
    return again


def _timed_out_early(records, outcomes, setup):
    """Assumed labels that were written before their time. Playing the input again cannot find
    these, since it runs on the same clock. The wait counts from a live event's own time: its
    record can be much later, if its transaction had to wait for a broker."""
    if not (wait := setup.engine.ledger.assume_after):
        return 0
    dated = {}
    for record in records["events"]:
        with suppress(ValueError):
            event = json.loads(record.value)
            dated.setdefault(event["id"], event["time"])
    earliest = wait - 1000
    return sum(
        one["status"] == "assumed" and record.timestamp - dated[one["id"]] < earliest
        for one, record in zip(outcomes, records["outcomes"], strict=True)
        if one["id"].startswith(LIVE)
    )


def _decoded(decode, records):
    columns, rejected = decode([one.value for one in records], lambda row: records[row].timestamp)
    usable = np.array([row for row in range(len(records)) if row not in rejected], np.int64)
    offsets = np.array([one.offset for one in records], np.int64)
    return selected(columns, usable), offsets[usable], offsets[list(rejected)].tolist()
