"""The tutorial, run from its own code blocks. Each command must print what the page shows."""

import re
import signal
import time
from contextlib import ExitStack

from producers.kafka.settings import KafkaSettings
from tests.manual.pages import DOCS, blocks, commands
from tests.support.brokers import variables
from tests.support.command import boltzflow, start

INTERRUPT = "^C\n"
PATIENCE = 120
"""Seconds, in case the job has yet to compile."""
_VARYING = {
    r"(?m)^\d{4}-\S+Z ": "",  # A log line's time.
    r"(?m)^info: Compil.*\n": "",  # Only a first start does.
    r"\b[0-9a-f]{12}\b": "DIGEST",
    r"\b[0-9a-f]{10}-(?=events|labels)": "",  # The prefix of this test's topics.
    r"(?<=a second) +[\d,.–]+": " RATE",
    r"as of .* UTC": "as of NOW",
    # The search for these turns on last bits, which depend on the processor.
    r"(?s)(?<=to the log-odds:\n) +[+-].* labels, .*": "CONDITIONS",
    r"(?m)^ +| +$": "",
    r" +": " ",
}


def comparable(output):
    for pattern, replacement in _VARYING.items():
        output = re.sub(pattern, replacement, output)
    return output.strip().splitlines()


def expect(shown, read, patience):
    deadline = time.monotonic() + patience
    while (printed := comparable(read())) != comparable(shown) and time.monotonic() < deadline:
        time.sleep(0.3)
    assert printed == comparable(shown)


class Terminals:
    """The reader's two terminals: one for the job, and one for all other commands."""

    def __init__(self, folder, environment, stack):
        self.options, self.log = {"cwd": folder, **environment}, folder / "job.log"
        self.stack, self.job = stack, None

    def type(self, words, shown):
        if words[0] == "export":
            self.options.update(word.split("=") for word in words[1:])
        elif words[:2] == ["boltzflow", "run"]:
            self.job = self.stack.enter_context(start(*words[1:], log=self.log, **self.options))
            self.logged = shown
            expect(shown, self.log.read_text, PATIENCE)
        else:
            assert words[0] == "boltzflow"
            # Beside the job, commands only read, and may come before it has caught up.
            expect(shown, lambda: self._output(words[1:]), PATIENCE / 4 if self.job else 0)

    def interrupt(self, shown):
        self.job.send_signal(signal.SIGINT)
        assert self.job.wait(PATIENCE) == 0
        self.job = None
        expect(self.logged + shown, self.log.read_text, 0)

    def _output(self, arguments):
        result = boltzflow(*arguments, check=False, **self.options)
        return result.stdout if result.returncode == 0 else result.stderr


def test_the_tutorial_prints_what_it_shows(apache_kafka, topics, tmp_path, monkeypatch):
    kafka = KafkaSettings(bootstrap_servers=apache_kafka.address, group=topics.events)
    environment = variables(kafka, topics) | {
        "BOLTZFLOW_KAFKA_CONNECT_TIMEOUT": "30s",
        # Some of the monitor's figures come from the last checkpoint.
        "BOLTZFLOW_JOB_CHECKPOINT_INTERVAL": "200ms",
        "COLUMNS": "100",
    }
    client = (
        f"{apache_kafka.address!r}, events_topic={topics.events!r}, labels_topic={topics.labels!r}"
    )
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        terminals = Terminals(tmp_path, environment, stack)
        for block in blocks((DOCS / "tutorial.md").read_text()):
            if block.language == "python":
                exec(block.text.replace('"localhost:9092"', client), {})
            elif block.language == "toml":
                (tmp_path / "boltzflow.toml").write_text(block.text)
            elif block.language == "csv":
                assert (tmp_path / "june.csv").read_text().startswith(block.text)
            elif block.text.startswith(INTERRUPT):
                terminals.interrupt(block.text.removeprefix(INTERRUPT))
            else:
                assert block.language == "console"
                for command in commands(block):
                    terminals.type(*command)
        assert terminals.job is None
