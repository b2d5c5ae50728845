"""Payments with a planted drift, and a reader of printed conditions that knows nothing of trees."""

import re

import msgspec
import numpy as np
import pyarrow as pa

from flows.backtest.batches import TableBatch
from flows.codecs.decoding import Decoder
from flows.settings.loading import load_settings
from flows.settings.setup import load_setup
from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch, steps_from
from learners.state.store import MemoryStore
from tests.support.models import saved, trained

START = 1_700_000_000_000
NAMES = ["amount", "distance", "shop", "new_card", "age"]
SHOPS = ["books", "games", "<b>toys", "food", "shoes"]
_NUMBER = r"-?[\d,.]+(?:e[-+]\d+)?"


def payments(seed, rows, drift=False, classes=2):
    """Features and labels. With drift, most of the `planted` rows have the last label."""
    random = np.random.default_rng(seed)
    amount, age = random.normal(size=(2, rows))
    distance = random.integers(1, 9, rows) * 250
    shop, new_card = random.integers(0, 5, rows), random.random(rows) < 0.4
    age[random.random(rows) < 0.2] = np.nan
    odds = amount - 2 + (distance > 1000) + new_card + (shop % 2) + np.nan_to_num(age, nan=1) / 2
    labels = (random.logistic(size=rows) < odds) * random.integers(1, classes, rows)
    features = np.column_stack([amount, distance, shop, new_card, age]).astype(np.float32)
    if drift:
        labels[planted(features) & (random.random(rows) < 0.9)] = classes - 1
    return features, labels


def planted(features):
    return (features[:, 1] <= 1000) & (features[:, 3] == 1)


def payment_models(folder, classes=2, **parameters):
    options = {"rounds": 40, "num_leaves": 8, "min_data_in_leaf": 20} | parameters
    booster = trained(*payments(0, 4000, classes=classes), names=NAMES, categories=[2], **options)
    booster.pandas_categorical = [SHOPS]
    return saved(folder, a=booster)


def payment_table(features, labels, **more):
    columns = dict(zip(NAMES, features.T, strict=True))
    columns["shop"] = [SHOPS[int(code)] for code in columns["shop"]]
    times = START + 1000 * np.arange(len(labels))
    ids = list(map(str, range(len(labels))))
    return pa.table({"id": ids, "time": times, "label": labels} | columns | more)


def meets(text, features, names=NAMES, categories=SHOPS):
    """By row, whether the condition holds as a person would read it."""
    columns = dict(zip(names, features.T, strict=True))
    terms = [term.removeprefix("(").removesuffix(")").split(" or ") for term in text.split(" and ")]
    holds = [[_holds(part, columns, categories) for part in parts] for parts in terms]
    return np.all([np.any(parts, axis=0) for parts in holds], axis=0)


def _holds(text, columns, categories):
    if found := re.fullmatch(r"(\w+) is (not )?missing", text):
        return np.isnan(columns[found[1]]) != bool(found[2])
    if found := re.fullmatch(r"(\w+) (=|!=|in|not in) \{?(.*?)\}?", text):
        codes = [categories.index(v) if v in categories else int(v) for v in found[3].split(", ")]
        return np.isin(columns[found[1]], codes) == (found[2] in ("=", "in"))
    if found := re.fullmatch(rf"({_NUMBER}) <(=?) (\w+)( <.*)", text):
        bounds = f"{found[3]} >{found[2]} {found[1]}", found[3] + found[4]
        return np.all([_holds(bound, columns, categories) for bound in bounds], axis=0)
    name, sign, number = text.split(" ")
    compare = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[sign]
    return compare(columns[name], columns[name].dtype.type(number.replace(",", "")))


class Feed:
    """An engine in memory, with events that are numbered from zero and come a second apart."""

    def __init__(self, setup):
        self.setup, self.keys = setup, []
        self.engine = Engine(setup.engine, MemoryStore(), Secrets("seed", "salt"))
        self._decoder = Decoder(setup)

    def events(self, features, keys=None):
        first = len(self.keys)
        self.keys += keys or ["default"] * len(features)
        rows = enumerate(features.tolist(), first)
        return self._batch([self._message(n, n, features=row) for n, row in rows], [])

    def decide(self, features, keys=None):
        return self.engine.process(self.events(features, keys))[0]

    def label(self, numbers, labels):
        """A label of -1 retracts."""
        contents = [{"retract": True} if one < 0 else {"label": int(one)} for one in labels]
        now, pairs = len(self.keys), zip(numbers, contents, strict=True)
        self.engine.process(self._batch([], [self._message(n, now, **own) for n, own in pairs]))

    def run(self, features, labels, keys=None, watch=None):
        """Labels follow every 200 events. Returns the last of those decisions."""
        for start in range(0, len(labels), 200):
            rows, first = slice(start, start + 200), len(self.keys)
            batch = self.events(features[rows], keys and keys[rows])
            decisions = self.engine.process(batch)[0]
            self.label(range(first, len(self.keys)), labels[rows])
            if watch:
                assumed = np.zeros(len(batch.events.ids), bool)
                watch(TableBatch(batch, labels[rows], batch.events.times, None, assumed))
        return decisions

    def _message(self, number, second, **content):
        header = {"id": str(number), "key": self.keys[number], "time": START + 1000 * second}
        return msgspec.json.encode(header | content)

    def _batch(self, events, labels):
        events, wrong = self._decoder.events(events, lambda row: START)
        labels, also_wrong = self._decoder.labels(labels, lambda row: START)
        assert not wrong | also_wrong
        steps = steps_from(np.zeros(len(events.ids), np.int64), len(labels.ids))
        return ScoredBatch(events, self.setup.score(events), labels, steps)


def setup_with(models, **settings):
    """`settings` are named as their variables are, such as `feedback_kind`."""
    given = {name.replace("_", ".", 1): value for name, value in settings.items()}
    given |= {"models.path": str(models)} if models else {}
    return load_setup(load_settings(None, given, environment={}))
