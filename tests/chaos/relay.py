"""Compares the relay topic with the topics of chargebacks and verdicts, read by hand."""

import json
from collections import Counter
from datetime import datetime
from itertools import pairwise

from tests.support.brokers import read_topic

_MEANINGS = {"Fraud": 1, "Legit": 0, "Reopened": None}


def check_relay(kafka, settings, dead_letters):
    """The relayed labels, with the timestamps of their origins, and the faults by kind."""
    expected, unreadable = {}, set()
    for topic in settings.label_topics:
        for record in read_topic(kafka, topic):
            place = topic, record.partition, record.offset
            try:
                expected[place] = *_meant(json.loads(record.value)), record.timestamp
            except ValueError:
                unreadable.add(place)
    labels, found = [], []
    for record in read_topic(kafka, settings.relay_topic):
        if record.key:
            topic, *numbers = record.key.decode().split(":")
            (partition, offset, timestamp), one = map(int, numbers), json.loads(record.value)
            meaning = one["id"], one.get("label"), one["time"], timestamp
            found.append(((topic, partition, offset), meaning))
            labels.append(record._replace(timestamp=timestamp))
    by_source = sorted((place for place, _ in found), key=lambda place: place[:2])
    letters = (json.loads(one.value) for one in dead_letters)
    dead = {(one["topic"], one["partition"], one["offset"]) for one in letters}
    faults = {
        "labels not relayed": len(expected.keys() - dict(found).keys()),
        "labels relayed again": len(found) - len(dict(found)),
        "labels relayed wrongly": sum(expected.get(place) != meaning for place, meaning in found),
        "labels relayed out of order": sum(one > later for one, later in pairwise(by_source)),
        "labels' dead letters wrong": len(
            unreadable ^ {place for place in dead if place[0] in settings.label_topics}
        ),
    }
    return labels, +Counter(faults)


def _meant(message):
    if case := message.get("case"):
        time = datetime.fromisoformat(case["decided"]).timestamp()
        return case["payment"], _MEANINGS[case["verdict"]], round(time * 1000)
    return message["txn"], 1, round(message["opened_at"] * 1000)
