from contextlib import closing
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest

from flows.cli import console
from flows.cli.app import build_app
from flows.errors import JobError
from flows.settings.tree import Settings
from producers import InputError
from producers.kafka.topics import ensure_topics
from tests.support.brokers import unique_topics, variables
from tests.support.kafka_proxy import KafkaProxy


@pytest.fixture
def settings(kafka):
    """With five new topics of several partitions."""
    topics = unique_topics(partitions=2)
    ensure_topics(kafka, topics)
    return Settings(kafka=kafka, topics=topics)


@pytest.fixture
def proxy(apache_kafka, kafka):
    with closing(KafkaProxy(kafka)) as proxy:
        yield proxy


@pytest.fixture
def invoke(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, which spares it the imports. Gives `.out` and `.error`."""

    def run(settings, *arguments, **more_variables):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            # Not COLUMNS, which the console has read at its import.
            patch.setattr(console.out, "width", 160)
            given = variables(settings.kafka, settings.topics) | more_variables
            for name, value in given.items():
                patch.setenv(name, str(value))
            error = None
            arguments += ("--brokers", settings.kafka.bootstrap_servers)
            try:
                build_app()(list(map(str, arguments)), standalone_mode=False)
            except (JobError, InputError) as raised:
                error = str(raised)
        return SimpleNamespace(out=capsys.readouterr().out, error=error)

    return run


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """One model of three features, of which the first tells the label."""
    folder, rows = tmp_path_factory.mktemp("models"), np.random.default_rng(0).random((200, 3))
    options = {"objective": "binary", "verbose": -1, "num_threads": 1}
    model = lightgbm.train(options, lightgbm.Dataset(rows, rows[:, 0] > 0.5), 10)
    model.save_model(folder / "small.txt")
    return folder
