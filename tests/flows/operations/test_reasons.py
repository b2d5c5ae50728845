"""`explain` on what a real job has left: its topics and its state folder."""

import re
import shutil

import numpy as np
import pytest

from flows.settings.tree import Settings
from tests.support.job_outputs import publish
from tests.support.jobs import Deployment
from tests.support.reasons import START, meets, payment_models, payments, planted

FEATURES, LABELS = payments(1, 4000, drift=True)
WANTED = str(np.flatnonzero(planted(FEATURES))[-1])


@pytest.fixture(scope="module")
def job(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    models = payment_models(folder / "models")
    messages = [{"id": "new", "key": "quiet", "time": START, "features": FEATURES[0].tolist()}]
    messages.append({"id": "scored", "time": START, "scores": [0.5]})
    for n, (row, label) in enumerate(zip(FEATURES.tolist(), LABELS.tolist(), strict=True)):
        messages.append({"id": str(n), "time": START + 1000 * n, "features": row})
        messages.append({"id": str(n), "time": START + 1000 * n + 500, "label": label})
    with Deployment(kafka, folder) as deployment:
        deployment.send(messages)
        deployment.run_to_end("--models", models, "--sharing", "none")
        yield deployment


@pytest.fixture
def explain(job, invoke):
    def run(name, *flags, state=job.state):
        settings = Settings(kafka=job.kafka, topics=job.topics)
        result = invoke(settings, "explain", name, "--state", state, *flags)
        assert not result.error
        assert "  Action  " in result.out
        return result.out

    return run


def republished(job, name, **changes):
    """Publishes a decision again, with other offsets or versions."""
    (decision,) = (one for one in job.read("decisions")[:4002] if one["id"] == name)
    for part, fields in changes.items():
        decision[part] |= fields
    publish(job.kafka, job.topics.decisions, [decision])
    return name


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_planted_condition_comes_first_with_its_labels(job, explain):
    before = contents(job.state)
    out = explain(WANTED)
    assert contents(job.state) == before
    assert re.search(r"Scores +a: ", out)
    models, learner = out.partition("  Models ")[2].split("  Learner ")
    assert "new_card = 1" in models
    assert re.search("shop = (books|games|<b>toys|food|shoes)", models)
    score, typical = map(float, re.findall(r"([\d.]+)%", models))
    changes = map(float, re.findall(r"(?m)^ +([-+][\d.]+)  ", models))
    assert typical + sum(changes) == pytest.approx(score, abs=0.15)

    total, *parts = map(float, re.findall(r"(?m)(?:adds|^ +) ([-+][\d.]+) ", learner))
    conditions = re.findall(r"\d  (.*)\n +([\d,]+) labels, ([\d,]+) positive", learner)
    assert conditions[0][0] == "distance <= 1,125 and new_card = 1"
    for text, labels, positives in conditions:
        rows = meets(text, FEATURES)
        assert rows[int(WANTED)]
        assert (labels, positives) == (f"{rows.sum():,}", f"{LABELS[rows].sum():,}")
    assert sum(parts) == pytest.approx(total, abs=0.05)
    assert "today's weights" in learner


def test_brief_leaves_the_reasons_out(explain):
    assert explain(WANTED, "--brief").splitlines()[-1].startswith("  Cost ")


def test_without_a_state_the_models_still_tell_their_part(job, explain):
    out = explain(WANTED, "--models", job.folder / "models", state="nowhere")
    assert "new_card = 1" in out
    assert out.endswith("Learner        unknown: there is no state in nowhere\n")


def test_what_is_unavailable_gets_one_line(job, explain):
    assert "adds nothing today: the gate is shut" in explain("new")
    assert "none: the event carried its scores" in explain("scored")
    for name, changes, said in (
        ("1", {"offsets": {"event": 10**9}}, "no longer holds the event"),
        ("2", {"offsets": {"event": 0}}, "has another message at the event's offset"),
        ("3", {"versions": {"job": "other"}}, "is another job's"),
        ("4", {"versions": {"models": "0ld"}}, "the job has other models now"),
        ("5", {"versions": {"models": "precomputed"}}, "the job had no models"),
        ("6", {"versions": {"models": "../models"}}, "versions cannot be right"),
    ):
        assert said in explain(republished(job, name, **changes)).splitlines()[-1]


def test_a_damaged_state_loses_only_the_learners_part(job, explain, tmp_path):
    state = shutil.copytree(job.state, tmp_path / "copy")
    (state / "partition-0" / "records-00000000.bin").write_bytes(b"")
    out = explain(WANTED, state=state)
    assert "new_card = 1" in out
    assert re.search(r"Learner +unknown: .*records-00000000.bin is damaged", out)
