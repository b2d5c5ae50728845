"""The flows as running processes on one core, of which all but those in turn are paused."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import cores
from benchmarks.workload import LABEL_DELAY, add_arguments, open_workload
from producers.kafka.connection import librdkafka_config
from producers.messages.times import now
from tests.support.brokers import variables
from tests.support.command import command_line

PARTITIONS = 64
_PATIENCE = 600
"""Seconds, in which a first start must have compiled its code."""


def clean_environment():
    """Without a user's own settings, or any account at Quix Cloud."""
    own = ("boltzflow_", "quix_")
    return {name: value for name, value in os.environ.items() if not name.lower().startswith(own)}


class Side:
    """A flow's process, with its topics and a reader of its decisions."""

    def __init__(self, workload, topics, command, *, as_json=False, labelled=True):
        self.topics, self._workload = topics, workload
        self._as_json, self._labelled = as_json, labelled
        self._numbers, self._log = itertools.count(), workload.folder / f"{topics.events}.log"
        environment = clean_environment() | variables(workload.kafka, topics)
        with cores.on(cores.FLOW), self._log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        reading = {"group.id": "unused", "enable.auto.commit": False, "log_level": 3}
        reading |= {"fetch.queue.backoff.ms": 5}
        self._consumer = Consumer(librdkafka_config(workload.kafka) | reading)
        self._consumer.assign(
            [TopicPartition(topics.decisions, number, 0) for number in range(topics.partitions)]
        )
        self.last_sent, self.decision_bytes = None, None

    def close(self):
        self.process.kill()
        self.process.wait()
        self._consumer.close()

    def cpu_seconds(self):
        return cores.cpu_seconds(self.process.pid)

    def count(self, what):
        """Of its "task"s, which are threads, or its "fd"s."""
        return len(os.listdir(f"/proc/{self.process.pid}/{what}"))

    @contextmanager
    def turn(self):
        self.process.send_signal(signal.SIGCONT)
        try:
            yield self
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def prime(self):
        """Ends once it has decided and learned on every partition, so that its code is loaded."""
        for _ in range(2):
            for _ in range(LABEL_DELAY):
                self._send(self._workload.producer)
            self.wait_for(LABEL_DELAY)
        self.one_by_one(self._workload.producer, rate=200, events=5)

    def one_by_one(self, producer, rate, events):
        """Milliseconds from when each event was due. None is sent while one is unanswered."""
        due, answered = time.perf_counter() + np.arange(1, events + 1) / rate, []
        for moment in due:
            time.sleep(max(0, moment - time.perf_counter()))
            self._send(producer, labelled=False)
            self.wait_for(1)
            answered.append(time.perf_counter())
        return 1000 * (np.array(answered) - due)

    def at_rate(self, rate, seconds):
        """The same, whether or not earlier ones are answered, and each with a label."""
        due = time.perf_counter() + np.arange(int(rate * seconds)) / rate
        sent, answered, producer = 0, [], self._workload.producer
        while len(answered) < len(due):
            self._check(due[-1])
            while sent < len(due) and due[sent] <= time.perf_counter():
                self._send(producer)
                sent += 1
            producer.poll(0)
            answered += self._read(1000, 0.001) * [time.perf_counter()]
        return 1000 * (np.array(answered) - due)

    def _send(self, producer, labelled=True):
        number, keys = next(self._numbers), self.topics.partitions
        start = now() - number
        self._workload.send_event(self.topics, number, keys, self._as_json, start, producer)
        if labelled and self._labelled and (earlier := number - LABEL_DELAY) >= 0:
            self._workload.send_label(self.topics, earlier, keys, start)
        self.last_sent = time.monotonic()

    def wait_for(self, decisions):
        since = time.perf_counter()
        while decisions := decisions - self._read(decisions, 0.1):
            self._check(since)

    def _read(self, most, seconds):
        found = [one for one in self._consumer.consume(most, seconds) if not one.error()]
        if found:
            self.decision_bytes = len(found[-1])
        return len(found)

    def _check(self, since):
        if self.process.poll() is not None or time.perf_counter() > since + _PATIENCE:
            raise RuntimeError(f"{self.process.args} does not answer:\n{self._log.read_text()}")


class Stage:
    """Starts each side once, for all the measurements that want it."""

    def __init__(self, workload):
        self.workload, self._sides, self._stack = workload, {}, ExitStack()
        at_once = {"linger.ms": 0, "log_level": 3}
        self.prompt_producer = Producer(librdkafka_config(workload.kafka) | at_once)

    def close(self):
        self._stack.close()
        self.prompt_producer.close()

    def sides(self, *names):
        """Warm, and paused."""
        for name in names:
            if name not in self._sides:
                self._start(name)
        for side in self._sides.values():
            if side.last_sent is None:
                with side.turn():
                    side.prime()
        return [self._sides[name] for name in names]

    def add(self, name, topics, command, **options):
        side = Side(self.workload, topics, command, **options)
        self._sides[name] = self._stack.enter_context(closing(side))

    def _start(self, name):
        workload = self.workload
        topics = workload.new_topics(PARTITIONS if name == "wide job" else 1)
        places = [workload.kafka.bootstrap_servers, *topics.names]
        state = workload.folder / f"{topics.events}-state"
        if name == "copy":
            self.add(name, topics, [sys.executable, "-m", "benchmarks.plain_flows", *places])
        elif name == "bare":
            length = str(self.sides("job")[0].decision_bytes)
            echo = [sys.executable, "-m", "benchmarks.echo", *places, length]
            self.add(name, topics, echo, labelled=False)
        else:
            self.add(
                name, topics, command_line("run", "--models", workload.models, "--state", state)
            )


@contextmanager
def open_stage(parser):
    """With the arguments, of which `parser` need only know a benchmark's own."""
    add_arguments(parser)
    arguments = parser.parse_args()
    with open_workload(arguments, pinned=True) as workload, closing(Stage(workload)) as stage:
        yield stage, arguments
