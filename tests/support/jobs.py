"""The job as a process on a real broker, with its topics."""

import json
import os
import subprocess
import time

from confluent_kafka import Producer

from producers.kafka.connection import librdkafka_config
from producers.kafka.topics import ensure_topics, partition_of
from tests.support.brokers import read_topic, unique_topics, variables
from tests.support.command import boltzflow, command_line
from tests.support.engine import is_event

PATIENCE = 300


def wait_until(condition, *processes):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        for process in processes:
            assert process.poll() is None, process.log.read_text()
        assert time.monotonic() < deadline, [process.log.read_text() for process in processes]
        time.sleep(0.1)


class Deployment:
    """Five topics and a state folder."""

    def __init__(self, kafka, folder, partitions=1, **settings):
        """`settings` are named as their variables are, such as `decisions_fallback`."""
        self.kafka, self.topics, self.folder = kafka, unique_topics(partitions), folder
        self.partitions, self.state = ensure_topics(kafka, self.topics), folder / "state"
        settings = {"job_state": self.state, "decisions_seed": 0} | settings
        self.variables = variables(kafka, self.topics)
        self.variables |= {f"BOLTZFLOW_{name.upper()}": str(one) for name, one in settings.items()}
        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "log_level": 0}
        patient |= {"message.max.bytes": 2**20, "reconnect.backoff.max.ms": 500}
        self.producer = Producer(librdkafka_config(kafka) | patient)
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def send(self, messages):
        """The events first, as replay does."""
        for topic, wanted in ((self.topics.events, True), (self.topics.labels, False)):
            for message in messages:
                if is_event(message) == wanted:
                    self.produce(topic, json.dumps(message).encode(), message.get("key", "default"))
            assert not self.producer.flush(PATIENCE)

    def produce(self, topic, value, key="default"):
        self.producer.produce(topic, value, key, partition_of(key, self.partitions))

    def command(self, *arguments, check=True, **more):
        return boltzflow(*arguments, check=check, **self.variables | more)

    def run_to_end(self, *flags, check=True, **more):
        return self.command("run", "--until-end", *flags, check=check, **more)

    def start(self, *flags, command=None, **more):
        log = self.folder / f"job-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*(command or command_line("run")), *map(str, flags)],
                env=os.environ | self.variables | more,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process

    def started(self, *flags, **more):
        process = self.start(*flags, **more)
        wait_until(lambda: "Deciding with" in process.log.read_text(), process)
        return process

    def read(self, role):
        return [json.loads(one.value) for one in read_topic(self.kafka, getattr(self.topics, role))]

    def wait_for(self, role, count, *processes):
        wait_until(lambda: len(self.read(role)) >= count, *processes)
