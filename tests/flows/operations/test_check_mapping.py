"""`boltzflow check` on other people's topics, and what comes of following its advice."""

import json
import re

import lightgbm
import numpy as np
import pytest

from flows.settings.tree import Settings
from producers.kafka.topics import create_topics, partition_of
from tests.support.brokers import read_topic, variables
from tests.support.command import boltzflow
from tests.support.job_outputs import publish
from tests.support.mock_registry import MockRegistry
from tests.support.registry import avro_body, framed
from tests.support.their_topics import NAMES, chargeback, payment, payment_schema, verdict

pytestmark = pytest.mark.usefixtures("apache_kafka")

START = 1_700_000_000_000
MAPPED = """
[events]
id = "txn"
key = "shop"
scores = "risk"
where = { kind = "sale" }

[labels]
id = "txn"
key = "shop"
value = 1
"""


@pytest.fixture(scope="module")
def named_models(tmp_path_factory):
    folder, rows = (
        tmp_path_factory.mktemp("named"),
        np.random.default_rng(0).random((200, len(NAMES))),
    )
    data = lightgbm.Dataset(rows, rows[:, 0] > 0.5, feature_name=NAMES)
    lightgbm.train({"objective": "binary", "verbose": -1}, data, 5).save_model(folder / "m.txt")
    return folder


@pytest.fixture
def check(kafka, topics, invoke, tmp_path):
    def run(text, *flags):
        (tmp_path / "job.toml").write_text(text)
        return invoke(Settings(kafka=kafka, topics=topics), "check", "--config", "job.toml", *flags)

    return run


def proposed(result):
    return result.out.partition("\n\n")[2]


def fill(kafka, topics, write):
    """Avro payments by merchant, chargebacks with only an id, and verdicts. Returns their topic."""
    verdicts = f"{topics.labels}-verdicts"
    create_topics(kafka, [topics.events], 3)
    create_topics(kafka, [topics.labels, verdicts], 1)
    for shop in range(3):
        events = [
            {
                "id": f"tx-{n}",
                "key": f"shop-{shop}",
                "time": START + n,
                "features": [n / 30] * len(NAMES),
            }
            for n in range(shop, 30, 3)
        ]
        changes = [*map(payment, events), payment(events[0], "u")]
        publish(kafka, topics.events, map(write, changes), shop, key=f"shop-{shop}")
    labels = [{"id": f"tx-{n}", "time": START + 10**6 + n, "label": n % 2} for n in range(20)]
    publish(kafka, topics.labels, map(chargeback, labels[:10]))
    publish(kafka, verdicts, map(verdict, labels[10:]))
    return verdicts


def test_each_step_of_the_advice_leads_to_the_next(kafka, topics, check, named_models):
    with MockRegistry() as registry:
        schema_id = registry.add(schema := payment_schema())
        verdicts = fill(kafka, topics, lambda row: framed(schema_id, avro_body(schema, row)))
        base = f'models.path = "{named_models}"\n'
        named = f'[[labels]]\ntopic = "{verdicts}"\nsource_name = "analyst"\n'
        result = check(base + named)
        assert "wire format of a schema registry; set schema_registry.url" in result.out
        assert not proposed(result)

        base += f'schema_registry.url = "{registry.url}"\n'
        proposal = proposed(check(base + named))
        assert 'source_name = "analyst"' in proposal

        result = check(base + proposal)
    assert result.error is None
    assert not proposed(result)
    for line in (
        f"3 partition(s) each, but {topics.labels} has 1",
        "ok       events     3 of 33 are passed over",
        "ok       events     30 scored",
        f"ok       labels     {verdicts}: 10 read",
        f"labels come through {topics.decisions}-relay, since they come from 2 topics",
        "ok       registry   reached",
        "3 seen; 20 labels met their event",
    ):
        assert line in result.out


@pytest.mark.parametrize(
    "tables", ['[events]\nformat = "avro"', pytest.param("", marks=pytest.mark.slow)]
)
def test_a_silent_registry_is_a_finding(kafka, topics, check, tables):
    create_topics(kafka, [topics.events, topics.labels], 1)
    publish(kafka, topics.events, [framed(1, b"body")])
    with MockRegistry() as registry:
        registry.answering.clear()
        result = check(f'[schema_registry]\nurl = "{registry.url}"\ntimeout = "50ms"\n{tables}')
    assert re.search("problem  registry .* cannot be reached: timed out", result.out)


@pytest.mark.slow
def test_the_job_decides_with_the_proposal(kafka, topics, check, registry, named_models, tmp_path):
    verdicts = fill(kafka, topics, registry.avro_writer(topics.events, payment_schema()))
    base = f'models.path = "{named_models}"\nschema_registry.url = "{registry.url}"\n'
    proposal = proposed(check(f'{base}[[labels]]\ntopic = "{verdicts}"'))
    assert check(base + proposal).error is None
    boltzflow(
        "run", "--until-end", "--config", "job.toml", cwd=tmp_path, **variables(kafka, topics)
    )
    decisions, outcomes = (
        [json.loads(one.value) for one in read_topic(kafka, topic)]
        for topic in (topics.decisions, topics.outcomes)
    )
    assert sorted((one["id"], one["key"]) for one in decisions) == sorted(
        (f"tx-{n}", f"shop-{n % 3}") for n in range(30)
    )
    assert sorted((one["id"], int(one["label"])) for one in outcomes) == sorted(
        (f"tx-{n}", int(n < 10 or n % 2)) for n in range(20)
    )
    assert "fits" in check(base + proposal).out
    assert not read_topic(kafka, topics.dead_letters)


def test_a_mapping_in_force(kafka, topics, check):
    create_topics(kafka, [topics.events, topics.labels], 2)
    sales = [{"txn": f"tx-{n}", "shop": "a", "risk": 0.5, "kind": "sale"} for n in range(20)]
    publish(kafka, topics.events, sales, partition_of("a", 2))
    label = {"txn": "tx-1", "shop": "a", "case": "17"}
    publish(kafka, topics.labels, [label], partition_of("a", 2))
    assert "labels come directly" in check(MAPPED).out

    result = check(MAPPED.replace('"sale"', '"sales"'))
    assert result.error.startswith("20 of 20 are passed over")
    assert 'scores = "risk"' in proposed(result)
    assert (
        "such as 17, do not look like"
        in check(MAPPED.replace('s]\nid = "txn"\nkey = "shop"\nv', 's]\nid = "case"\nv')).out
    )

    publish(kafka, topics.labels, [label], 1 - partition_of("a", 2))
    result = check(MAPPED)
    assert result.error is None
    assert "-relay, since those of the key 'a' are on other partitions" in result.out
    assert "or set relay.enabled = true" in check(MAPPED + "[relay]\nenabled = false").error
    assert check(MAPPED + "[relay]\nenabled = true").error is None


def test_a_path_that_no_message_has_and_labels_dated_long_before_are_said(kafka, topics, check):
    create_topics(kafka, [topics.events, topics.labels], 1)
    publish(kafka, topics.events, [{"txn": "a", "shop": "s", "risk": 0.5, "kind": "sale"}])
    publish(kafka, topics.labels, [{"txn": "a", "shop": "s", "opened": START}])
    mistaken = check(MAPPED + 'time = "opened"\ncost = "los"\n').out
    assert "has los (setting labels.cost)" in " ".join(mistaken.split())
    assert 'labels.time = ""' in " ".join(mistaken.split())
    assert "warning  mapping" not in check(MAPPED + 'time = ""\n').out
