"""Damaged events and labels, through the decoder, the scorer, the engine and the encoder."""

import base64
import json

import msgspec
import numpy as np

from flows import messages
from flows.codecs.decoding import Decoder
from flows.codecs.encoding import Encoder
from flows.codecs.mapping.batches import decode_translated
from flows.codecs.mapping.events import event_translator
from flows.codecs.mapping.labels import label_translator
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch, selected, steps_from
from learners.engine.scoring import are_numbers
from learners.engine.snapshot import EngineSnapshot
from learners.state.store import MemoryStore
from producers.messages.formats import Header, binary_event
from producers.messages.times import EARLIEST, LATEST
from tests.fuzz.damage import damaged_bytes, damaged_text, damaged_value, repeatedly
from tests.fuzz.models import model_texts
from tests.support.engine import SECRETS, setup_from
from tests.support.hostile import spoil
from tests.support.models import WIDTH

_NOW = 1_700_000_000_000
_EVENTS = 12
_GUARDS = {"max_fpr": 0.1, "block_above": 0.99, "capacity_per_hour": {"block": 3}}
_JOBS = {
    "scores": (None, {"guards": _GUARDS}),
    "categories": ("categories", {"ledger": {"assume_label": "0", "assume_after": "5s"}}),
    "linear": ("linear", {"learner": {"name": "boltzmann", "context": "bins"}, "guards": _GUARDS}),
    "classes": ("classes", {"feedback": {"kind": "selective", "audit": 0.5}}),
    "mapped": (
        "categories",
        {
            "events": {"key": "key", "features": "features", "pass_through": ["context", "time"]},
            "labels": [{"values": {"yes": 1}, "where": {"version": ["", 1]}}],
        },
    ),
    "bandit": (None, {"feedback": {"kind": "bandit"}, "learner": {"name": "exp4s"}}),
}


class Messages:
    def __init__(self, folder):
        texts, self._setups = model_texts(), {}
        for job, (model, tables) in _JOBS.items():
            if model:
                (folder / model).mkdir(exist_ok=True)
                (folder / model / "model.txt").write_bytes(texts[model])
                tables = tables | {"models": {"path": str(folder / model)}}
            decisions = {"contexts": ["eu"], "fallback": "0" if job == "classes" else "allow"}
            self._setups[job] = setup_from(decisions=decisions, **tables)
            self._play(self._setups[job], [b'{"id": 1, "scores": 0.5}'], [b'{"id": 1, "label": 1}'])

    def write(self, random, folder):
        job = random.choice(list(_JOBS))
        # A batch that is all binary takes a path of its own.
        forms = random.choice([["binary"], ["array", "names", "base64", "binary", "scores"]])
        forms, share = forms if _JOBS[job][0] else ["scores"], random.choice([0.1, 0.6])
        batch = {
            "events": [_event(random, n, random.choice(forms), share) for n in range(_EVENTS)],
            "labels": [_label(random, job, share) for _ in range(_EVENTS)],
        }
        (folder / f"{job}.msgpack").write_bytes(msgspec.msgpack.encode(batch))

    def read(self, folder):
        [file] = folder.iterdir()
        try:
            self._play(self._setups[file.stem], **msgspec.msgpack.decode(file.read_bytes()))
        except Exception as error:
            raise AssertionError("no message may stop the job") from error

    def _play(self, setup, events, labels):
        engine = Engine(setup.engine, MemoryStore(), SECRETS)
        # Twice, so that labels also meet decisions that were stored.
        for half in (slice(0, None, 2), slice(1, None, 2)):
            play(setup, engine, events[half], labels[half])
        msgspec.json.decode(msgspec.json.encode(engine.snapshot()), type=EngineSnapshot)


def play(setup, engine, event_texts, label_texts):
    """Every event gets a decision or a reason, and all output reads back as its message."""
    encoder = Encoder(setup, "job", 0)
    events, bad_events = _decoded(Decoder(setup).events, event_translator(setup), event_texts)
    translator = label_translator(setup.settings, "labels")
    labels, bad_labels = _decoded(Decoder(setup).labels, translator, label_texts)
    written = [
        encoder.fallback(events, row, 0, 0)
        for row, why in bad_events.items()
        if why.identified and setup.fallback is not None
    ]
    for rejection in (*bad_events.values(), *bad_labels.values()):
        msgspec.json.encode(rejection.reason)
    events, labels = _without(events, bad_events), _without(labels, bad_labels)
    scores = setup.score(events)
    numbers = np.flatnonzero(are_numbers(scores))
    events, scores = selected(events, numbers), selected(scores, numbers)
    before = np.minimum(np.arange(len(numbers)), len(labels.ids))
    steps = steps_from(before, len(labels.ids))
    made, outcomes = engine.process(ScoredBatch(events, scores, labels, steps))
    decisions = encoder.decisions(events, made, before, before)
    assert len(decisions) == len(numbers)
    for text in written + decisions:
        decision = msgspec.json.decode(text, type=messages.Decision)
        assert decision.action in setup.vocabulary.actions
        assert EARLIEST <= decision.time <= LATEST
    outcome_texts = encoder.outcomes(outcomes)[1]
    for text in outcome_texts:
        msgspec.json.decode(text, type=messages.Outcome)
    return [*decisions, *outcome_texts]


def _decoded(decode, translator, texts):
    if not translator:
        return decode(texts, lambda row: _NOW)
    return decode_translated(decode, translator.noun, [*map(translator, texts)], lambda row: _NOW)


def _without(columns, rejections):
    return selected(
        columns, np.setdiff1d(np.arange(len(columns.ids)), list(rejections)).astype(int)
    )


def _event(random, number, form, share):
    header = {"id": f"e{number}", "key": "k", "time": _NOW + 1000 * number, "context": "eu"}
    features = np.array([random.gauss(0, 2) for _ in range(WIDTH)], np.float32)
    spoil(features, np.random.default_rng(random.getrandbits(32)), share / 3)
    if form == "binary":
        text = binary_event(Header(**header), features.tobytes())
        return repeatedly(damaged_bytes, random, text) if random.random() < share else text
    body = {
        "array": {"features": features.tolist()},
        "names": {"features": {f"f{n}": x for n, x in enumerate(features.tolist())} | {"f4": "b"}},
        "base64": {"features": base64.b64encode(features.tobytes()).decode()},
        "scores": {"scores": random.choice([0, 1, random.random(), [[0.2, 0.3, 0.5]]])},
    }
    return _sent(random, header | body[form] | {"version": 1}, share)


def _label(random, job, share):
    header = {"id": f"e{random.randrange(_EVENTS)}", "key": "k", "time": "2023-11-14T22:13:30Z"}
    bodies = [{"label": 0}, {"label": 1}, {"retract": True}]
    return _sent(
        random, header | random.choice(bodies + [{"cost": 0.5}] * 3 * (job == "bandit")), share
    )


def _sent(random, message, share):
    if random.random() >= share:
        return json.dumps(message).encode()
    if random.random() < 0.6:
        return json.dumps(repeatedly(damaged_value, random, message)).encode()
    return repeatedly(damaged_text, random, json.dumps(message).encode())
