"""How soon the monitor's page shows the recent state of long topics, and how soon all of it.

    python -m benchmarks.monitor --brokers HOST:PORT [--decisions N] [--keys N]

It writes thirty days of decisions and outcomes to new topics. In their last hour, one key blocks
everything. The page counts as up to date once it names that key.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import msgspec
import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from flows.messages import Offsets
from flows.text import count
from producers.kafka.connection import librdkafka_config
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import ensure_topics
from producers.messages.times import duration, now
from tests.support.brokers import unique_topics, variables
from tests.support.job_outputs import commit, decision, outcome
from tests.support.progress import described, progress

PARTITIONS, BAD_RANK, CHUNK = 4, 10, 100_000
ACTIONS = "allow", "block"


def write(kafka, topics, total, keys):
    producer = Producer(librdkafka_config(kafka) | {"compression.type": "lz4", "linger.ms": 50})
    random, end, sequences = np.random.default_rng(0), now(), [0] * PARTITIONS
    shares = 1 / np.arange(1, keys + 1)
    for first in range(0, total, CHUNK):
        numbers = np.arange(first, min(first + CHUNK, total))
        times = end - (duration("30d") * (1 - numbers / total)).astype(np.int64)
        ranks = random.choice(keys, len(numbers), p=shares / shares.sum())
        labels = random.random(len(numbers)) < 0.1
        scores = 1 / (1 + np.exp(-random.normal(4.0 * labels - 2.5, 1)))
        scores[(ranks == BAD_RANK) & (times > end - duration("1h"))] = 0.99
        columns = (each.tolist() for each in (numbers, times, ranks, labels, scores))
        for number, at, rank, label, score in zip(*columns, strict=True):
            partition, action, baseline = (
                rank % PARTITIONS,
                *(ACTIONS[score > cut] for cut in (0.5, 0.4)),
            )
            own = {"id": f"e{number}", "key": f"shop-{rank}", "time": at, "scores": [score] * 3}
            made = decision(
                action=action, baseline=baseline, offsets=Offsets(partition, number, 0), **own
            )
            judged = outcome(
                sequences[partition], str(int(label)), action, baseline, label_time=at, **own
            )
            sequences[partition] += 1
            for topic, message in ((topics.decisions, made), (topics.outcomes, judged)):
                producer.produce(topic, msgspec.json.encode(message), partition=partition)
            if not number % 20_000:
                producer.flush()
    producer.flush()
    job = progress(now(), job=described(decisions_topic=topics.decisions), interval=duration("1h"))
    commit(kafka, topics.events, 0, msgspec.json.encode(job), range(PARTITIONS))


def watch(kafka, topics, total):
    started = time.monotonic()
    command = [sys.executable, "-m", "flows", "monitor", "--address", "0"]
    environment = os.environ | variables(kafka, topics)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            (url,) = re.findall(r"http\S+", process.stderr.readline())
            recent, answers, page = None, [], ""
            while not recent or "Lifetime" not in page:
                time.sleep(3 if recent else 0.2)
                asked = time.monotonic()
                page = urlopen(url).read().decode()
                answers.append(time.monotonic() - asked)
                top = page.partition('id="verdict"')[2].partition('id="job"')[0]
                if not recent and f"shop-{BAD_RANK}<" in top:
                    recent = time.monotonic() - started
                assert recent or "Lifetime" not in page, "the bad key was not named"
            whole = time.monotonic() - started
            (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        finally:
            process.terminate()
    assert f">{count(total)}<" in page
    print(f"From the command to the recent state: {recent:.1f} s")
    print(f"To all {count(total)} decisions: {whole:.0f} s, {whole / recent:.0f} times as long")
    print(f"A page meanwhile: {np.median(answers):.2f} s median, {max(answers):.2f} s at most")
    print(f"Peak memory: {int(peak) / 1000:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--decisions", type=int, default=10_000_000)
    parser.add_argument("--keys", type=int, default=5000)
    given = parser.parse_args()
    kafka, topics = KafkaSettings(bootstrap_servers=given.brokers), unique_topics(PARTITIONS)
    ensure_topics(kafka, topics)
    admin = AdminClient(librdkafka_config(kafka))
    try:
        write(kafka, topics, given.decisions, given.keys)
        watch(kafka, topics, given.decisions)
    finally:
        for deleted in admin.delete_topics([topics.decisions, topics.outcomes]).values():
            deleted.result()


if __name__ == "__main__":
    main()
