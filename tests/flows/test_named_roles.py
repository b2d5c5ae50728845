"""With the roles named, the order of labels and actions changes nothing."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import boltzflow
from flows.estimates.from_backtest import backtest_log
from flows.estimates.savings import logged_saving, policy_saving
from flows.settings.loading import load_settings
from learners.adaptive import tiles
from tests.support.jobs import Deployment
from tests.support.models import saved, trained
from tests.support.traffic import tidy_stream

EVENTS, DELAY, START = 1200, 100, 1_700_000_000_000
ACTIONS = "allow", "block", "review"
TWO, THREE = ("legit", "fraud"), ("benign", "adware", "trojan")
COSTS = {
    "legit": (0, 3, 1),
    "fraud": (7.1, 0, 1.1),
    "benign": (0, 3, 1),
    "adware": (4.3, 0, 1.1),
    "trojan": (9.2, 0, 1.3),
}
GUARDED = {
    "guards": {"max_fpr": 0.03, "allow_below": 0.45, "block_above": 0.9},
    "decisions": {"baseline_threshold": 0.4},
}
SELECTIVE = {"feedback": {"kind": "selective", "audit": 0.3}}
CHARGEBACKS = {"feedback": {"kind": "chargeback", "holdout": 0.3, "mature_after": "150s"}}
NAMED = {"flagging": "block"}


def history(labels):
    """Scores that overrate the harmless label, with a column for each label."""
    random = np.random.default_rng(0)
    odds = np.exp(random.normal(0, 1.5, (EVENTS, len(labels))))
    odds[:, 0] *= 8
    truth = (odds * random.exponential(size=odds.shape) ** -1 / [6, 1, 1][: len(labels)]).argmax(1)
    frame = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=labels)
    return frame.assign(
        id=frame.index.astype(str),
        time=START + 1000 * frame.index,
        label=np.array(labels)[truth],
        loss=np.where(frame.index % 5, np.nan, 12.5),
    )


def table(labels, of):
    frame = history(of)
    scores = frame[list(labels[1:] if len(labels) == 2 else labels)].to_numpy().tolist()
    return frame.drop(columns=list(labels)).assign(scores=scores)


def config(labels, actions, tables):
    matrix = [[COSTS[label][ACTIONS.index(action)] for action in actions] for label in labels]
    names = {"labels": labels, "actions": actions} | tables.get("decisions", {})
    return tables | {"decisions": names, "costs": {"matrix": matrix}}


def play(engine, frame, start=0, stop=EVENTS):
    decisions, outcomes = [], []
    for at in range(start, stop, DELAY):
        decisions.append(engine.decide_many(frame[at : at + DELAY]).to_pandas())
        labels = frame[max(at - DELAY, 0) : at].assign(label_time=START + 1000 * (at + DELAY))
        if engine._partition.setup.problem.feedback == "chargeback" and at > start:
            came = (decisions[-2]["action"] != "block").to_numpy()
            labels = labels[came & ~labels["label"].isin(["legit", "benign"])]
        outcomes.append(engine.learn_many(labels).to_pandas())
    return pd.concat(decisions), pd.concat(filter(len, outcomes))


def both_orders(labels, tables, seed, learner):
    random = np.random.default_rng(seed)
    others = np.roll(labels, random.integers(1, len(labels))), np.roll(ACTIONS, 1 + seed % 2)
    for own, actions in ((labels, ACTIONS), (one.tolist() for one in others)):
        settings = config(own, actions, tables)
        engine = boltzflow.Engine(config=settings, learner=learner, seed=1, **NAMED)
        yield play(engine, table(own, labels))


@pytest.mark.parametrize("labels", [TWO, THREE], ids=len)
@pytest.mark.parametrize(("seed", "tables"), [*enumerate([GUARDED, SELECTIVE, CHARGEBACKS])])
def test_guards_samples_and_prices_are_the_same_in_any_order(labels, seed, tables):
    (decisions, outcomes), (others, their_outcomes) = both_orders(labels, tables, seed, "threshold")
    columns = ["action", "baseline", "risk", "decided_by", "audit", "holdout", "label_chance"]
    assert_frame_equal(decisions[columns], others[columns])
    columns = ["id", "status", "label", "cost", "baseline_cost", "weight", "held_back", "loss"]
    assert_frame_equal(outcomes[columns], their_outcomes[columns])
    assert (outcomes["cost"] == 12.5).any()
    if tables is GUARDED:
        assert {"ceiling", "allow_below"} <= {*decisions["decided_by"]}
    if tables is CHARGEBACKS:
        assert {*outcomes["held_back"].dropna()} == {"block"}
        assert {*outcomes.query("status == 'assumed'")["label"]} == {labels[0]}


@pytest.mark.parametrize("labels", [TWO, THREE], ids=len)
@pytest.mark.parametrize("tables", [{}, CHARGEBACKS], ids=len)
def test_adaptive_learns_the_same_in_any_order(labels, tables, monkeypatch):
    # The tiles are hashes, which depend on the order.
    cells = np.arange(8 * (1 if labels == TWO else 3), dtype=np.uint16)
    monkeypatch.setattr(tiles, "find_tiles", lambda rows, *_: np.tile(cells, (len(rows), 1)))
    (decisions, _), (others, _) = both_orders(labels, tables, 1, "adaptive")
    learned = decisions["risk"].to_numpy() - (1 - history(labels)[labels[0]].to_numpy())
    assert abs(decisions["risk"] - others["risk"]).mean() < learned.mean() / 1000
    assert decisions["action"].tolist() == others["action"].tolist()


def test_a_backtest_and_its_estimates_are_the_same_in_any_order(tmp_path):
    found = []
    for labels, actions in ((TWO, ACTIONS), (TWO[::-1], ("block", "review", "allow"))):
        settings, out = config(labels, actions, CHARGEBACKS), tmp_path / labels[0]
        result = boltzflow.backtest(
            table(labels, TWO), config=settings, learner="threshold", out=out, **NAMED
        )
        log = backtest_log(out, load_settings({}, {}, {}), None, None)
        savings = logged_saving(log), policy_saving(log, log.threshold_policy(0.2))
        columns = ["action", "risk", "held_back", "cost", "assumed", "immature"]
        found.append((result.decisions.select(columns).to_pandas(), [s.total for s in savings]))
    assert_frame_equal(found[0][0], found[1][0])
    np.testing.assert_allclose(found[0][1], found[1][1])


def test_reasons_are_for_the_label_that_is_not_harmless(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 2))
    fraud = values[:, 0] < -0.5
    # The model has seen only a third of it.
    model = trained(values, ~fraud | (np.arange(2000) % 3 > 0), names=["a", "b"], rounds=10)
    engine = boltzflow.Engine(
        saved(tmp_path, m=model), config={"decisions": {"labels": TWO[::-1]}}, harmless="legit"
    )
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(id=range(len(values)))
    frame["label"] = np.where(fraud, "fraud", "legit")
    for at in range(0, len(frame), DELAY):
        engine.decide_many(frame[at : at + DELAY])
        engine.learn_many(frame[at : at + DELAY])
    assert engine.decide("x", [-2, 0]).action == "block"
    reasons = engine.explain([-2, 0])
    assert reasons.label == "fraud"
    assert reasons.contributions[0].change > 0
    assert reasons.learned.shift > 0
    assert reasons.learned.conditions[0].shift > 0


@pytest.mark.parametrize(
    ("labels", "actions", "tables"),
    [
        (THREE[::-1], ACTIONS, GUARDED),
        (TWO, ("allow", "review", "block"), CHARGEBACKS),
        (TWO[::-1], ("block", "allow"), SELECTIVE),
    ],
)
def test_names_that_contradict_the_order_are_said_once_with_advice_that_works(
    labels, actions, tables, caplog
):
    boltzflow.Engine(config=config(labels, actions, {}))
    assert not caplog.text
    boltzflow.Engine(config=(settings := config(labels, actions, tables)))
    (advice,) = re.findall(r"The names say otherwise.* set (.*)\.", caplog.text)
    settings["decisions"] |= tomllib.loads(advice.replace(" and ", "\n"))["decisions"]
    caplog.clear()
    setup = boltzflow.Engine(config=settings)._partition.setup
    assert not caplog.text
    assert labels[setup.problem.costs.harmless] in ("legit", "benign")
    assert [actions[at] for at in setup.problem.costs.roles.blocking] == ["block"]


def test_default_costs_that_block_the_harmless_label_are_said(caplog):
    boltzflow.Engine(config={"decisions": {"labels": TWO[::-1]}})
    assert "For the default costs, roles go by position: fraud is harmless" in caplog.text


def renamed(tmp_path, labels, actions, tables):
    """Half of the events by position, and then the engine with its roles named."""
    frame = table(labels, TWO)
    engine = boltzflow.Engine(config=config(labels, actions, tables), learner="threshold", seed=1)
    before = play(engine, frame, stop=EVENTS // 2)
    engine.save(tmp_path / "engine")
    return frame, before, boltzflow.Engine.load(tmp_path / "engine", **NAMED)


def test_naming_the_roles_that_an_engine_had_changes_nothing(tmp_path):
    frame, _, engine = renamed(tmp_path, TWO, ACTIONS, GUARDED)
    unnamed = boltzflow.Engine.load(tmp_path / "engine")
    for own, theirs in zip(
        *(play(one, frame, EVENTS // 2) for one in (engine, unnamed)), strict=True
    ):
        assert_frame_equal(own, theirs)


def test_under_other_roles_the_ceiling_forgets_what_it_counted(tmp_path):
    tables = {"guards": {"max_fpr": 0.1}}
    frame, _, engine = renamed(tmp_path, TWO[::-1], ("allow", "block"), tables)
    fresh = boltzflow.Engine(
        config=config(TWO[::-1], ("allow", "block"), tables), learner="threshold", **NAMED
    )
    actions = [play(one, frame, EVENTS // 2)[0]["action"] for one in (engine, fresh)]
    assert actions[0].tolist() == actions[1].tolist()
    assert (actions[0] == "block").mean() > 0.1


def test_under_other_roles_only_the_silence_of_allowed_events_counts(tmp_path):
    frame, (before, _), engine = renamed(tmp_path, TWO[::-1], ("block", "allow"), CHARGEBACKS)
    outcomes = play(engine, frame, EVENTS // 2)[1]
    assumed = outcomes[(outcomes["status"] == "assumed") & outcomes["id"].isin(before["id"])]
    assert {*zip(assumed["action"], assumed["label"], strict=True)} == {("allow", "legit")}


def test_a_revision_takes_back_the_cost_that_was_said_under_the_earlier_roles(tmp_path):
    engine = boltzflow.Engine(config=config(TWO, ("allow", "review", "block"), {}))
    assert engine.decide(1, scores=0.99).action == "block"
    said = engine.learn(1, "legit", cost=50).cost
    engine.save(tmp_path / "engine")
    revised = boltzflow.Engine.load(tmp_path / "engine", **NAMED).learn(1, "legit", cost=60)
    assert (said, revised.previous.cost, revised.cost) == (3, 3, 60)


@pytest.mark.slow
def test_a_crashed_job_recovers_and_takes_up_the_roles_that_check_advises(kafka, tmp_path):
    stream, named = tidy_stream(600), ("--harmless", "legit")
    settings = {"decisions_labels": '["fraud", "legit"]', "guards_max_fpr": 0.2}
    with Deployment(kafka, tmp_path, learner_name="threshold", **settings) as job:
        job.crash_after(stream[:400])
        before = len(job.read("decisions"))
        assert 'decisions.harmless = "legit"' in " ".join(job.command("check").stdout.split())
        job.crash_after(stream[400:800], *named)
        job.send(stream[800:])
        assert "by position" not in job.run_to_end(*named).stderr
        assert "by position" not in job.command("check", *named).stdout
        decisions = job.read("decisions")
        explained = job.command("explain", "e599", "--brief", *named).stdout
        assert "by position" in job.command("estimate").stdout
        assert "by position" not in job.command("estimate", *named).stdout
    assert [one["id"] for one in decisions] == [f"e{number}" for number in range(600)]
    scores = np.array([np.mean(one["scores"]) for one in decisions])
    risks = np.where(np.arange(600) < before, scores, 1 - scores)
    np.testing.assert_allclose([one["risk"] for one in decisions], risks, atol=1e-6)
    blocked = np.array([one["action"] == "block" for one in decisions])
    assert risks[before:][blocked[before:]].min() > 0.5
    assert "added +0.00 to the log-odds" in explained
