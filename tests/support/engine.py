"""Plays messages through the job's decoder, engine and encoder, with no broker."""

import json
from itertools import pairwise
from types import SimpleNamespace

import msgspec
import numpy as np

from flows.processor import Processor
from flows.settings.setup import load_setup
from flows.settings.tree import Settings
from flows.state.store import FolderStore
from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch, steps_from
from learners.engine.short_path import MOST_STEPS
from learners.engine.snapshot import EngineSnapshot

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
    """An engine on a folder, which takes messages as dicts and collects its output as dicts."""

    def __init__(self, folder, secrets=SECRETS, saved=None, **tables):
        self.folder, self._secrets = folder, secrets
        self.decisions, self.outcomes, self.broadcast = [], [], False
        self._open(setup_from(**tables), saved)

    @property
    def counts(self):
        return {name: count for name, count in self.engine.counters.by_name().items() if count}

    @property
    def learned(self):
        """Each key's learner state, as bytes that can be compared."""
        state, keys = self.engine.policy.learner.state, self.engine.keys.items()
        return {
            key: {name: state[name][slot].tobytes() for name in state.initial}
            for key, slot in keys
            if state.initial and slot < state.slots
        }

    def play(self, messages, cuts=()):
        """As in the job, the small parts of a stream that is cut take the short path."""
        for start, end in pairwise([0, *sorted(cuts), len(messages)]):
            self._play_batch(
                messages[start:end],
                len(cuts) > 0 and end - start <= MOST_STEPS,
            )
        return self

    def restart(self, **tables):
        """Through JSON and the files, as a new process would. With tables, under those settings."""
        return self.restart_with(setup_from(**tables) if tables else self.setup)

    def restart_with(self, setup):
        saved = msgspec.json.decode(
            msgspec.json.encode(self.engine.snapshot()), type=EngineSnapshot
        )
        self.engine.release(saved)
        self.engine.close()
        self._open(setup, saved)
        return self

    def swap(self, setup):
        self.engine.swap(setup.engine)
        self._use(setup)
        return self

    def result(self):
        self.engine.close()
        return SimpleNamespace(
            decisions=self.decisions,
            outcomes=self.outcomes,
            counts=self.counts,
            learned=self.learned,
        )

    def _open(self, setup, saved):
        self.engine = Engine(setup.engine, FolderStore(self.folder), self._secrets, saved)
        self._use(setup)

    def _use(self, setup):
        self.setup = setup
        self._processor = Processor(setup, self.engine, "job", 0)

    def _play_batch(self, messages, is_short):
        processor, codec = self._processor, self._processor.codec
        kinds = np.array([is_event(message) for message in messages], bool)
        texts = np.array([json.dumps(message).encode() for message in messages], object)
        events, bad_events = codec.decode_events(list(texts[kinds]), lambda row: 0)
        labels, bad_labels = codec.decode_labels(list(texts[~kinds]), lambda row: 0)
        assert not bad_events | bad_labels, bad_events | bad_labels
        labels = labels._replace(broadcast=np.full(len(labels.ids), self.broadcast))
        steps = steps_from((~kinds).cumsum()[kinds], len(labels.ids))
        batch = ScoredBatch(events, self.setup.score(events), labels, steps)
        path = (
            processor.one_by_one if is_short and processor.has_short_path else processor.as_columns
        )
        offsets = np.zeros(len(events.ids), np.int64)
        decisions, outcomes = path(batch, offsets, offsets)
        self.decisions += map(json.loads, decisions)
        self.outcomes += map(json.loads, outcomes.values)
