"""Any run of changes of models gives the same, however it is cut into batches and restarts."""

import numpy as np
import pytest

from learners.classifiers.scorer import load_scorer
from learners.sharing.exchange import Link
from learners.sharing.replica import RoundCache
from tests.support.engine import Harness, is_event, setup_from
from tests.support.models import examples, saved, trained
from tests.support.traffic import as_payments, messy_stream

SETTINGS = {
    "plain": {},
    "apart": {"decisions": {"sharing": "none"}, "guards": {"max_fpr": 0.3}},
    "payments": {
        "costs": {"false_negative": "0.5 + amount"},
        "feedback": {"kind": "chargeback", "mature_after": "60s", "holdout": 0.2},
        "retrain": {"keep_features": True},
    },
}


@pytest.fixture(scope="module")
def scorers(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    boosters = [trained(*examples(seed), rounds=4 + seed) for seed in range(7)]
    sets = [dict(zip("ab", boosters[n : n + 1 + n % 2], strict=False)) for n in range(6)]
    return [load_scorer(saved(root / str(n), **own)) for n, own in enumerate(sets)]


def lineups(scorers, random, count):
    """Each keeps the order of those before it that stay, as real ones do."""
    users, challengers = scorers[:1], [None, *scorers[4:]]
    for _ in range(count):
        users = [one for one in users if random.random() < 0.7][-2:]
        new = [one for one in scorers[:4] if one not in users]
        users += [new[random.integers(len(new))]] if not users or random.random() < 0.6 else []
        yield users[-1], users[:-1], challengers[random.integers(3)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SETTINGS)
def test_batches_and_restarts_change_nothing(tmp_path_factory, scorers, name, seed):
    tables = SETTINGS[name] | {"models": {"path": str(scorers[0].folder)}}
    random, first = np.random.default_rng(seed), setup_from(**tables)
    stream = as_payments(messy_stream(1200, seed, features=True))
    parts = np.array_split(np.array(stream, object), 12)
    whole, cut = (Harness(tmp_path_factory.mktemp("state"), **tables) for _ in range(2))
    for part, models in zip(parts, lineups(scorers, random, 12), strict=True):
        setup = first.with_models(*models)
        whole.swap(setup).play(list(part))
        cut.restart_with(setup).play(list(part[:90]), random.integers(90, size=4))
        cut.restart().play(list(part[90:]))
    expected, found = whole.result(), cut.result()
    assert found == expected
    assert {len(one.get("model_weights", "a")) for one in found.decisions} > {2}
    published = {(one["key"], one["id"]): one["scores"] for one in found.decisions[::-1]}
    assert all(one["scores"] == published[one["key"], one["id"]] for one in found.outcomes)


def test_a_parked_learner_tells_its_peers_the_same_after_a_restart(tmp_path_factory, scorers):
    def totals(restarts):
        harness = Harness(tmp_path_factory.mktemp("state"), models={"path": str(scorers[0].folder)})
        first, link = harness.setup, Link(0, 2, RoundCache())
        harness.engine.link(link, "before")
        harness.play([*stream[:200], *filter(is_event, stream[200:250])])
        harness.swap(first.with_models(scorers[2]))
        (harness.restart() if restarts else harness).play(stream[250:]).swap(first)
        harness.engine.link(link, "after")
        return harness.engine.exchange.reports(0, 0, 2**20, live=True)[-1].totals

    stream = messy_stream(400, features=True)
    assert totals(restarts=False) == totals(restarts=True)


def test_challengers_come_and_go_without_the_checkpoint_growing(tmp_path, scorers):
    harness = Harness(tmp_path, models={"path": str(scorers[0].folder)})
    first, stream, sizes = harness.setup, messy_stream(400, features=True), []
    challengers = [
        load_scorer(saved(tmp_path / f"models-{n}", a=trained(*examples(n)))) for n in range(1, 9)
    ]
    for number, challenger in enumerate(challengers):
        harness.swap(first.with_models(scorers[0], (), challenger))
        harness.play(stream[100 * number :][:100])
        sizes.append(len(harness.engine.snapshot().schemas))
    assert sizes[-1] == sizes[2]
