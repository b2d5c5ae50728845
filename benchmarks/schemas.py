"""What each format costs to read and to write, against plain JSON.

    python -m benchmarks.schemas [--features N]

A payment is read into a document from Debezium's envelope, and a decision is converted from JSON.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from os import environ

import msgspec
import numpy as np

from flows.codecs.schemas import document_reader
from flows.codecs.schemas.output import output_writers
from flows.settings.registry import RegistrySettings
from flows.settings.tree import Settings
from tests.support.brokers import unique_topics
from tests.support.job_outputs import decision
from tests.support.registry import Apicurio, Registry, framed, message_class

REPEATS, TURNS = 2000, 7


def payments(registry, width):
    """The same change event in each format. Every feature may be null."""
    features = {
        f"f{at}": one for at, one in enumerate(np.random.default_rng(0).random(width).tolist())
    }
    change = {"op": "c", "after": {"id": "tx-1", "created": 1_700_000_000_000_000, **features}}
    created = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    kinds = {"id": "string", "created": created} | {key: ["null", "double"] for key in features}
    row = {
        "type": "record",
        "name": "Row",
        "fields": [{"name": n, "type": t} for n, t in kinds.items()],
    }
    envelope = [{"name": "op", "type": "string"}, {"name": "after", "type": ["null", row]}]
    avro = {"type": "record", "name": "Change", "fields": envelope}
    numbered = " ".join(f"optional double {name} = {at};" for at, name in enumerate(features, 3))
    proto = (
        'syntax = "proto3"; message Change { string op = 1; Row after = 2; }'
        f"message Row {{ string id = 1; int64 created = 2; {numbered} }}"
    )
    body = b"\0" + message_class(proto, "Change")(**change).SerializeToString()
    return {
        "json": json.dumps(change).encode(),
        "avro": registry.avro_writer(unique_topics().events, avro)(change),
        "protobuf": framed(registry.register(unique_topics().events, proto, "PROTOBUF"), body),
    }


def microseconds(calls):
    """By name, the median of turns that they take."""
    rows = []
    for _ in range(TURNS):
        rows.append([])
        for call, message in calls.values():
            start = time.process_time()
            for _ in range(REPEATS):
                call(message)
            rows[-1].append(1e6 * (time.process_time() - start) / REPEATS)
    return dict(zip(calls, np.median(rows, axis=0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", type=int, default=30)
    width, calls = parser.parse_args().features, {}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        registry = Registry(
            environ.get("TEST_REGISTRY") or stack.enter_context(Apicurio(folder)).url
        )
        for format, message in payments(registry, width).items():
            own = RegistrySettings(url=registry.url, output=format, timeout="30s")
            settings = Settings(topics=unique_topics(), schema_registry=own)
            write = output_writers(settings)[settings.topics.decisions]
            calls["read", format] = document_reader(format, own), message
            calls["write", format] = write, msgspec.json.encode(decision(risk=0.5))
        spent = microseconds(calls)
    for (task, format), one in sorted(spent.items()):
        ratio = one / spent["read", "json"]
        print(f"{task:<6}{format:<9}{one:>8.1f} µs {ratio:>6.1f} times reading JSON")


if __name__ == "__main__":
    main()
