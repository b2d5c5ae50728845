"""Plays messages through the job's decoder, decider and encoder, with no broker."""

import json
from itertools import pairwise
from types import SimpleNamespace

import msgspec
import numpy as np

from flows.codecs.decoding import Decoder
from flows.codecs.encoding import Encoder
from flows.engine.decider import Decider, SavedDecider, Secrets
from flows.engine.inputs import score, steps_from
from flows.settings.setup import load_setup
from flows.settings.tree import Settings

HOUR, DAY = 3_600_000, 86_400_000
SECRETS = Secrets("seed", "salt")


def setup_from(**tables):
    return load_setup(msgspec.convert(tables, Settings))


def event(name, time=0, scores=0.4, **fields):
    return {"id": name, "time": time, "scores": scores} | fields


def label(name, value, time=0, **fields):
    return (
        {"id": name, "time": time}
        | ({"retract": True} if value is None else {"label": value})
        | fields
    )


def is_event(message):
    return "scores" in message or "features" in message


class Harness:
    def __init__(self, folder, secrets=SECRETS, saved=None, **tables):
        self.folder, self._secrets = folder, secrets
        self.decisions, self.outcomes = [], []
        self._open(setup_from(**tables), saved or SavedDecider())

    @property
    def counts(self):
        return {name: count for name, count in self.decider.named_counts().items() if count}

    @property
    def learned(self):
        """Each key's learner state, as bytes that can be compared."""
        state, keys = self.decider.lineage.learner.state, self.decider.keys.names
        return {
            key: {name: state[name][slot].tobytes() for name in state.initial}
            for slot, key in enumerate(keys[: state.slots])
            if state.initial
        }

    def play(self, messages, cuts=()):
        for start, end in pairwise([0, *sorted(cuts), len(messages)]):
            self._play_batch(messages[start:end])
        return self

    def restart(self, **tables):
        """Through JSON and the files, as a new process would. With tables, under those settings."""
        saved = msgspec.json.decode(msgspec.json.encode(self.decider.save()), type=SavedDecider)
        for name, (start, _) in saved.logs.items():
            self.decider.logs[name].delete_before(start)
        self.decider.close()
        self._open(setup_from(**tables) if tables else self.decider.setup, saved)
        return self

    def result(self):
        self.decider.close()
        return SimpleNamespace(
            decisions=self.decisions,
            outcomes=self.outcomes,
            counts=self.counts,
            learned=self.learned,
        )

    def _open(self, setup, saved):
        self.decider = Decider(setup, self.folder, self._secrets, saved)
        self._decoder, self._encoder = Decoder(setup), Encoder(self.decider, "job", 0)

    def _play_batch(self, messages):
        kinds = np.array([is_event(message) for message in messages], bool)
        texts = np.array([json.dumps(message).encode() for message in messages], object)
        events, bad_events = self._decoder.events(list(texts[kinds]), lambda row: 0)
        labels, bad_labels = self._decoder.labels(list(texts[~kinds]), lambda row: 0)
        assert not bad_events | bad_labels, bad_events | bad_labels
        steps = steps_from((~kinds).cumsum()[kinds], len(labels.ids))
        made, outcomes = self.decider.decide(
            events, score(self.decider.setup, events), labels, steps
        )
        offsets = np.zeros(len(events.ids), np.int64)
        self.decisions += map(json.loads, self._encoder.decisions(events, made, offsets, offsets))
        self.outcomes += map(json.loads, self._encoder.outcomes(outcomes)[1])
