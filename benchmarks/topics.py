"""The whole job's CPU on other people's topics, over that on our own JSON with features by name.

    python -m benchmarks.topics

The model is small, so that scoring hides little. Every event gets a label.
"""

import argparse
import json
import os
import tempfile
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import pyarrow
from pyarrow import parquet

from benchmarks.job import cpu_of
from benchmarks.workload import LABEL_DELAY, open_workload
from flows.graph import build
from flows.job.startup import Runtime
from flows.settings.loading import load_settings
from producers.messages.times import MODERN
from tests.support.models import saved, trained
from tests.support.registry import Apicurio, Registry

MAPPED = {"id": "after.txn", "key": "after.shop", "time": "after.at", "features": "after"}
MAPPED |= {"where": {"op": "c"}, "time_unit": "ms"}
LABELS = {"id": "id", "key": "key", "time": "time", "label": "label"}
KEYS = 60


def schema_of(names):
    fields = [{"name": name, "type": "string"} for name in ("txn", "shop")]
    fields += [{"name": "at", "type": "long"}]
    fields += [{"name": name, "type": ["null", "double"]} for name in names]
    row = {"type": "record", "name": "Row", "fields": fields}
    change = [{"name": "op", "type": "string"}, {"name": "after", "type": row}]
    return {"type": "record", "name": "Change", "fields": change}


def ours(name, key, time, features):
    return json.dumps({"id": name, "key": key, "time": time, "features": features})


def theirs(write):
    return lambda name, key, time, features: write(
        {"op": "c", "after": {"txn": name, "shop": key, "at": time} | features}
    )


def filled(workload, write, events, partitions=1, labelled=1):
    """Every `labelled`-th event has a label."""
    topics, names = workload.new_topics(partitions), workload.scorer.feature_names
    rows = [
        dict(zip(names, row, strict=True)) for row in workload.rows.astype(float).round(4).tolist()
    ]
    for number in range(events + LABEL_DELAY):
        if number < events:
            key = f"key{number % KEYS}"
            value = write(f"{number:064x}", key, number, rows[number % len(rows)])
            workload.producer.produce(topics.events, value, key, number % KEYS % partitions)
        if number >= LABEL_DELAY and number % labelled == 0:
            workload.send_label(topics, number - LABEL_DELAY, KEYS)
        if number % 4096 == 0:
            workload.producer.flush()
    workload.producer.flush()
    return topics


def job_cpu(workload, inputs, tables):
    topics = workload.new_topics(inputs.partitions, inputs)
    with tempfile.TemporaryDirectory(dir=workload.folder) as state:
        places = {"kafka": workload.kafka, "topics": topics}
        job = {"job": {"state": state, "until_end": True}}
        settings = load_settings(msgspec.to_builtins(places) | job | tables)
        with closing(Runtime(settings, workload.scorer)) as runtime:
            return cpu_of(build(runtime))


def compare(workload, cases, events, turns):
    """Prints each case's CPU, and its ratio to the first's."""
    job_cpu(workload, *next(iter(cases.values())))
    cpu = np.array([[job_cpu(workload, *one) for one in cases.values()] for _ in range(turns)])
    for name, own in zip(cases, cpu.T, strict=True):
        ratios = own / cpu[:, 0]
        print(
            f"  {name:<34}{1e6 * np.median(own) / events:7.1f} µs  {np.median(ratios):.2f} "
            f"({ratios.min():.2f} to {ratios.max():.2f})"
        )


def formats(workload, registry, events):
    write = registry.avro_writer(os.urandom(8).hex(), schema_of(workload.scorer.feature_names))
    mapped, avro = (filled(workload, theirs(one), events) for one in (json.dumps, write))
    in_avro = {"events": MAPPED | {"format": "avro"}, "schema_registry": {"url": registry.url}}
    passing = {"events": MAPPED | {"pass_through": ["after.txn"]}}
    return {
        "Our JSON, by name": (filled(workload, ours, events), {}),
        "Mapped JSON": (mapped, {"events": MAPPED, "labels": LABELS}),
        "The same, with a field passed on": (mapped, passing | {"labels": LABELS}),
        "Avro, with mapped JSON labels": (avro, in_avro | {"labels": LABELS}),
    }


def small_model(folder, width):
    """With a table of its rows."""
    random, names = np.random.default_rng(0), [f"feature_{n}" for n in range(width)]
    rows = random.normal(size=(5000, width))
    labels = rows[:, :5].sum(axis=1) + random.normal(size=len(rows)) > 0
    models = saved(folder / f"models-{width}", a=trained(rows, labels, rounds=100, names=names))
    table = folder / f"rows-{width}.parquet"
    columns = {"id": range(len(rows)), "time": [MODERN] * len(rows), "label": labels.astype(int)}
    parquet.write_table(pyarrow.table(columns | dict(zip(names, rows.T, strict=True))), table)
    return argparse.Namespace(models=models, table=table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--widths", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--partitions", type=int, nargs="*", default=[6, 24])
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = os.environ.get("TEST_REGISTRY")
        registry = Registry(url) if url else stack.enter_context(Apicurio(folder))
        for width in given.widths:
            with open_workload(small_model(folder, width)) as workload:
                print(f"{width} features (target: 2 or less)")
                compare(
                    workload, formats(workload, registry, given.events), given.events, given.turns
                )
        with open_workload(small_model(folder / "relay", given.widths[0])) as workload:
            for partitions, labelled in product(given.partitions, (1, 100)):
                print(f"{partitions} partitions, a label for 1 event in {labelled}")
                topics = filled(workload, ours, given.events, partitions, labelled)
                routes = {"Direct": {}, "Through the relay": {"relay": {"enabled": True}}}
                cases = {name: (topics, tables) for name, tables in routes.items()}
                compare(workload, cases, given.events, given.turns)


if __name__ == "__main__":
    main()
