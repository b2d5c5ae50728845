"""The rules that hold for every stream, however it is cut and wherever the job restarts."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from learners.engine.config import Secrets
from learners.engine.counts import LABEL_FATES
from learners.state import log
from tests.support.engine import DAY, Harness, event, is_event, label
from tests.support.traffic import KEYS, as_payments, messy_stream, tidy_stream

SHORT = {"label_window": "50s", "early_window": "3s"}
THREE = {"decisions": {"actions": ["allow", "block", "review"]}}
THREE["costs"] = {"matrix": [[0, 1, 0.2], [1, 0, 0.2]]}
CHARGEBACKS = {"kind": "chargeback", "mature_after": "15s", "holdout": 0.3}
SETTINGS = [
    {},
    {"decisions": {"sharing": "none"}},
    {"learner": {"name": "boltzmann"}, "ledger": SHORT},
    {"ledger": SHORT | {"assume_label": 0, "assume_after": "30s"}},
    {"ledger": {"max_entries": 20, "max_keys": 3}},
    {"feedback": {"kind": "selective", "audit": 0.3}, "guards": {"max_fpr": 0.1}},
    {"feedback": {"kind": "bandit"}, "learner": {"name": "exp4s"}, "guards": {"block_above": 0.5}},
    THREE | {"guards": {"capacity_per_hour": {"review": 5}, "shadow": True}},
    {"costs": {"false_negative": "1 + amount"}, "feedback": CHARGEBACKS | {"holdout_cap": 9}},
    THREE
    | {
        "feedback": CHARGEBACKS,
        "guards": {"shared_capacity_per_hour": {"review": 30}, "max_fpr": 0.1},
    },
]
seeds = st.integers(0, 2**32)
places = st.lists(st.integers(0, 400), max_size=12)


def played(messages, cuts=(), restarts=(), **tables):
    with tempfile.TemporaryDirectory() as folder:
        harness, start = Harness(Path(folder), **tables), 0
        for end in sorted(restarts):
            harness.play(messages[start:end]).restart()
            start = end
        return harness.play(messages[start:], cuts).result()


@settings(max_examples=10)
@given(seeds, st.integers(1, 300))
def test_no_decision_depends_on_what_comes_later(seed, end):
    messages = messy_stream(150, seed)
    other_future = messages[:end] + [one | {"label": 1} for one in messages[end:] if "label" in one]
    first = played(other_future).decisions
    assert first == played(messages).decisions[: len(first)]


@pytest.mark.parametrize("tables", SETTINGS)
@settings(max_examples=4, phases=[Phase.generate])
@given(seeds, places, places)
def test_batches_and_restarts_change_nothing(tables, seed, cuts, restarts):
    messages = as_payments(messy_stream(150, seed), seed)
    whole = played(messages, **tables)
    assert played(messages, cuts, **tables) == whole
    with pytest.MonkeyPatch.context() as patch:
        # So that records straddle segments, and old segments are deleted.
        patch.setattr(log, "SEGMENT_BYTES", 4096)
        small = tables if "learner" in tables else tables | {"learner": {"name": "threshold"}}
        assert played(messages, (), restarts, **small) == played(messages, **small)
    assert played(messages, (), restarts[:3], **tables) == whole


@pytest.mark.parametrize("tables", SETTINGS)
def test_one_message_at_a_time_changes_nothing(tables):
    messages = as_payments(messy_stream(100))
    assert played(messages, range(len(messages)), **tables) == played(messages, **tables)


def coin_flips(names, **tables):
    """An untaught exp4s gives both actions a fair chance."""
    bandit = {"learner": {"name": "exp4s"}, "feedback": {"kind": "bandit"}}
    made = played([event(name, key=key) for key, name in names], **bandit, **tables).decisions
    return {(one["key"], one["id"]): one["action"] for one in made}, made


def test_a_draw_comes_from_the_seed_the_key_and_the_id():
    names = [(key, f"e{number}") for key in KEYS[:2] for number in range(300)]
    actions, made = coin_flips(names)
    assert coin_flips(names[::-1] + names)[0] == actions
    assert coin_flips(names, secrets=Secrets("other", "salt"))[0] != actions
    assert coin_flips(names, secrets=Secrets("seed", "other"))[0] == actions
    by_key = np.array(list(actions.values())).reshape(2, -1)
    assert (by_key[0] != by_key[1]).any()
    chance = made[0]["probabilities"]["block"]
    assert np.mean(by_key == "block") == pytest.approx(chance, abs=0.07)


def test_audits_are_drawn_apart_from_actions():
    coin = {"name": "boltzmann", "beta": 0, "warm_up": 0}
    tables = {"feedback": {"kind": "selective", "audit": 0.5}, "learner": coin}
    made = played([event(number) for number in range(2000)], **tables).decisions
    allowed = [one for one in made if one["action"] == "allow"]
    assert len(allowed) == pytest.approx(1000, abs=100)
    assert np.mean([one.get("audit", False) for one in allowed]) == pytest.approx(0.5, abs=0.06)


def test_allowed_events_are_audited_at_the_rate_and_others_always_get_a_label():
    tables = {"feedback": {"kind": "selective", "audit": 0.25}}
    made = played([event(number, scores=0.1) for number in range(2000)], **tables).decisions
    assert {one["label_chance"] for one in made} == {0.25}
    assert np.mean([one.get("audit", False) for one in made]) == pytest.approx(0.25, abs=0.03)
    blocked = played([event("x", scores=0.9)], **tables).decisions[0]
    assert "audit" not in blocked
    assert blocked["label_chance"] == 1


@settings(max_examples=10)
@given(seeds)
def test_an_outcome_repeats_what_was_said_at_the_time(seed):
    result = played(messy_stream(150, seed))
    first = {(one["key"], one["id"]): one for one in reversed(result.decisions)}
    assert result.outcomes
    for outcome in result.outcomes:
        decision = first[outcome["key"], outcome["id"]]
        for field in ("time", "action", "probabilities", "scores", "baseline"):
            assert outcome[field] == decision[field]


@pytest.mark.parametrize("learner", ["adaptive", "boltzmann"])
def test_silence_teaches_nothing(learner):
    taught = tidy_stream(300)
    silence = [event(f"s{day}", day * DAY, key=KEYS[0]) for day in range(1, 400)]
    probes = [event(f"p{n}", 400 * DAY, n / 20, key=KEYS[0]) for n in range(20)]
    at_once, later = (
        played(taught + between + probes, learner={"name": learner}) for between in ([], silence)
    )
    assert later.counts["decisions_expired"] > 200
    assert later.decisions[-20:] == at_once.decisions[-20:]


@pytest.mark.parametrize("tables", SETTINGS)
@settings(max_examples=3)
@given(seeds)
def test_nothing_vanishes(tables, seed):
    messages = messy_stream(150, seed)
    result = played(messages, **tables)
    events = [message["id"] for message in messages if is_event(message)]
    assert [decision["id"] for decision in result.decisions] == events
    assert sum(result.counts.get(fate, 0) for fate in LABEL_FATES) == len(messages) - len(events)
    assert [one["sequence"] for one in result.outcomes] == list(range(len(result.outcomes)))


def test_without_sharing_keys_learn_apart():
    messages, apart = tidy_stream(400, keys=KEYS[:3]), {"decisions": {"sharing": "none"}}
    alone = played([one for one in messages if one["key"] == KEYS[0]], **apart).decisions
    assert [one for one in played(messages, **apart).decisions if one["key"] == KEYS[0]] == alone
    assert played([event("a", key="x"), label("a", 1, key="y")]).outcomes == []


def test_an_audit_of_all_allowed_events_marks_each_of_them():
    messages = [event("allowed", scores=0.1), event("blocked", scores=0.9)]
    made = played(messages, feedback={"kind": "selective", "audit": 1}).decisions
    assert [one.get("audit", False) for one in made] == [True, False]
