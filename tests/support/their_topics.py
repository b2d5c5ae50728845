"""Topics as a team has them: payments in a change-data envelope, chargebacks and verdicts."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import xgboost

from producers.kafka.topics import create_topics
from tests.support.engine import is_event
from tests.support.models import WIDTH, examples

NAMES = [f"f{column}" for column in range(WIDTH)]
_VERDICTS = {0: "Legit", 1: "Fraud"}


def xgboost_model(folder, seed=0):
    features, labels = examples(seed)
    data = xgboost.DMatrix(features, labels, feature_names=NAMES, nthread=1)
    folder.mkdir(parents=True)
    parameters = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1}
    xgboost.train(parameters, data, 8).save_model(folder / "model.ubj")
    return folder


def payment_schema(more=()):
    """`more` names the optional fields that later versions have added."""
    row = [
        {"name": "txn_id", "type": "string"},
        {"name": "merchant", "type": _record("Merchant", [{"name": "id", "type": "string"}])},
        {"name": "created", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        _optional(
            "amount", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
        ),
        *(_optional(name, "double") for name in NAMES),
        *(_optional(name, "string") for name in ("order_id", "rule", *more)),
    ]
    return _record(
        "Change", [{"name": "op", "type": "string"}, _optional("after", _record("Row", row))]
    )


def _record(name, fields):
    return {"type": "record", "name": name, "fields": fields}


def _optional(name, kind):
    return {"name": name, "type": ["null", kind], "default": None}


def payment(event, op="c"):
    """One of our events, as their database would have it."""
    row = {"txn_id": event["id"], "merchant": {"id": event["key"]}, "rule": event.get("baseline")}
    row |= {"created": datetime.fromtimestamp(event["time"] / 1000, UTC)}
    row |= {"order_id": f"order-{event['id']}"}
    row |= {"amount": Decimal(f"{event['amount']:.2f}") if "amount" in event else None}
    return {"op": op, "after": row | dict(zip(NAMES, event["features"], strict=True))}


def is_chargeback(label):
    return label.get("label") == 1 and label.get("source") != "analyst"


def chargeback(label):
    return {"txn": label["id"], "opened_at": label["time"] / 1000, "loss": label.get("cost")}


def verdict(label):
    decided = datetime.fromtimestamp(label["time"] / 1000, UTC).isoformat()
    said = _VERDICTS.get(label.get("label"), "Reopened")
    return {"case": {"payment": label["id"], "verdict": said, "decided": decided}}


def settings_text(job, registry_url):
    return f"""
[schema_registry]
url = "{registry_url}"

[events]
format = "avro"
where = {{ op = "c" }}
id = "after.txn_id"
key = "after.merchant.id"
time = "after.created"
features = "after"
baseline = "after.rule"
pass_through = ["after.order_id"]

[[labels]]
id = "txn"
key = ""
time = "opened_at"
time_unit = "s"
value = 1
cost = "loss"
source_name = "chargeback"

[[labels]]
topic = "{verdicts_topic(job)}"
id = "case.payment"
time = "case.decided"
label = "case.verdict"
values = {{ fraud = 1, legit = 0 }}
retract = {{ case.verdict = "reopened" }}
source_name = "analyst"
"""


def verdicts_topic(job):
    return job.topics.labels.removesuffix("labels") + "verdicts"


class TheirTopics:
    """Turns our messages into theirs, for a `Deployment` whose labels have one partition."""

    def __init__(self, job, registry):
        self._job, self._registry, self._added = job, registry, []
        self.verdicts, self.config = verdicts_topic(job), job.folder / "boltzflow.toml"
        self.label_topics = job.topics.labels, self.verdicts, f"{job.topics.decisions}-relay"
        create_topics(job.kafka, [self.verdicts], 2)
        self.config.write_text(settings_text(job, registry.url))
        job.variables["BOLTZFLOW_CONFIG"] = str(self.config)
        self._write = self._writer()

    @contextmanager
    def evolving_unseen(self):
        """Later payments have a new schema, and the registry is paused until the block ends."""
        self._added.append(f"added{len(self._added)}")
        write = self._writer()
        self._registry.pause()
        try:
            self._write = write
            yield
        finally:
            self._registry.resume()

    def record(self, message, op="c"):
        """The topic, value and Kafka key. Chargebacks have no key, and verdicts that of a case."""
        if is_event(message):
            return self._job.topics.events, self._write(payment(message, op)), message["key"]
        if is_chargeback(message):
            return self._job.topics.labels, json.dumps(chargeback(message)).encode(), None
        return self.verdicts, json.dumps(verdict(message)).encode(), f"case-{message['id']}"

    def _writer(self):
        subject = f"{self._job.topics.events}-value"
        return self._registry.avro_writer(subject, payment_schema(self._added))
