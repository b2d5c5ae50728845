"""Events that carry features and the scores of classifiers elsewhere."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax

import boltzflow
from flows.codecs.decoding import Decoder, classifiers_behind
from producers.messages.building import MessageBuilder
from tests.support.engine import Harness, label, setup_from
from tests.support.jobs import Deployment
from tests.support.library import send
from tests.support.models import saved, trained

EVENTS, DELAY = 1500, 10
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(2 * EVENTS, 2)).round(2)
HIDDEN = 2.5 * RANDOM.normal(size=2 * EVENTS)
"""What only the outside classifier sees."""
LABELS = 1 * (RANDOM.random(2 * EVENTS) < expit(FEATURES.sum(axis=1) + HIDDEN))
INFORMED = np.where(np.arange(2 * EVENTS) % 10, expit(HIDDEN), np.nan)
"""Every tenth event lacks it."""


def models_in(folder, labels=LABELS, rounds=20):
    booster = trained(FEATURES[EVENTS:], labels[EVENTS:], names=["a", "b"], rounds=rounds)
    return saved(folder, m=booster)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return models_in(tmp_path_factory.mktemp("models"))


def stream(scores=INFORMED, rows=range(EVENTS), labels=LABELS, keys=1):
    messages = []
    for row in rows:
        own = {"key": f"k{row % keys}"}
        messages.append(label(f"e{row}", int(labels[row]), 1000 * (row + DELAY) + 1, **own))
        if not np.isnan(scores[row]).all():
            own["scores"] = scores[row].tolist()
        messages.append({"id": f"e{row}", "time": 1000 * row, "features": [*FEATURES[row]]} | own)
    return sorted(messages, key=lambda message: message["time"])


def table(scores=INFORMED, keys=1):
    rows = np.arange(EVENTS)
    columns = {"id": [f"e{row}" for row in rows], "key": [f"k{row % keys}" for row in rows]}
    columns |= {"a": FEATURES[rows, 0], "b": FEATURES[rows, 1], "label": LABELS[rows]}
    for name, times in {"time": 1000 * rows, "label_time": 1000 * (rows + DELAY) + 1}.items():
        columns[name] = pa.array(times, pa.timestamp("ms"))
    return pa.table(columns | {"scores": pa.array(scores[rows], from_pandas=True)})


def harness(folder, models, count=1, **tables):
    folder.mkdir(exist_ok=True)
    return Harness(folder, models={"path": str(models), "precomputed": count}, **tables)


def column(decisions, name):
    return [one[name] for one in decisions]


def cost(played):
    return np.mean(column(played.outcomes, "cost"))


def ignored(caplog):
    return [line for line in caplog.messages if "beside features are ignored" in line]


@pytest.fixture(scope="module")
def backtested(models):
    return boltzflow.backtest(table(), models)


@pytest.mark.parametrize("sharing", ["shared", "none"])
def test_an_informed_score_lowers_the_cost_and_noise_does_not_raise_it(tmp_path, models, sharing):
    given = {"none": INFORMED * np.nan, "informed": INFORMED, "noise": INFORMED[::-1]}
    without, informed, noise = (
        harness(tmp_path / name, models, decisions={"sharing": sharing}).play(stream(scores))
        for name, scores in given.items()
    )
    assert cost(informed) < 0.7 * cost(without)
    assert cost(noise) < 1.03 * cost(without)
    for name in ("baseline", "scores"):
        assert column(informed.decisions, name) == column(without.decisions, name)


def test_several_classifiers_of_three_classes(tmp_path):
    odds = np.column_stack([FEATURES[:, 0], HIDDEN, -HIDDEN])
    labels = (odds + np.random.default_rng(1).gumbel(size=odds.shape)).argmax(axis=1)
    informed = softmax(odds * [0, 1, 1], axis=1)
    messages = stream(np.stack([informed[::-1], informed], axis=1), labels=labels)
    played = harness(tmp_path, models_in(tmp_path / "m", labels), 2).play(messages)
    assert cost(played) < 0.7 * np.mean(column(played.outcomes, "baseline_cost"))


def test_backtest_and_library_agree_untuned_and_across_a_save(tmp_path, models, backtested):
    assert backtested.summary["outside_scores"] == 1
    assert backtested.summary["cost_ratio"] < 0.7
    engine, messages = boltzflow.Engine(models), stream()[:700]
    made = send(engine, messages[:400])
    engine.save(tmp_path / "saved")
    made += send(engine := boltzflow.Engine.load(tmp_path / "saved"), messages[400:])
    expected = backtested.decisions[: len(made)]
    assert [one.risk for one in made] == expected["risk"].to_pylist()
    assert [one.action for one in made] == expected["action"].to_pylist()
    assert any(one.action != one.baseline for one in made)

    low, high = (engine.explain([0, 0], key="k0", scores=one).learned.chance for one in (0.1, 0.9))
    assert low < 0.3 < 0.7 < high
    frame = pa.table({"id": [1, 2], "a": [0, 0], "b": [0, 0], "scores": [0.1, 0.9]})
    assert engine.decide_many(frame)["action"].to_pylist() == ["allow", "block"]


def test_a_new_job_finds_them_and_decides_a_replay_as_the_backtest(
    tmp_path, kafka, models, backtested
):
    pq.write_table(table(), tmp_path / "t.parquet")
    with Deployment(kafka, tmp_path, models_path=models) as job:
        job.command("replay", tmp_path / "t.parquet")
        job.run_to_end()
        made = job.read("decisions")
    for name in ("action", "risk", "scores"):
        assert column(made, name) == backtested.decisions[name].to_pylist()


@pytest.mark.slow
def test_a_job_names_the_setting_and_recovers_once_it_is_given(tmp_path, kafka, models):
    parts = [stream(rows=range(start, start + 500), keys=5) for start in (0, 500, 1000)]
    with Deployment(kafka, tmp_path, 2, models_path=models) as job:
        job.run_to_end()
        job.send(parts[0])
        assert job.run_to_end().stderr.count("set models.precomputed = 1") == 1
        assert "afresh" not in job.run_to_end(BOLTZFLOW_MODELS_PRECOMPUTED="1").stderr
        job.crash_after(parts[1])
        job.command("swap", models_in(tmp_path / "new", rounds=30))
        job.send(parts[2])
        assert "ignored" not in job.run_to_end().stderr
        assert len(job.decided()) == EVENTS
        last = [one for one in job.read("outcomes") if one["time"] >= 1_000_000]
        assert sum(column(last, "cost")) < 0.7 * sum(column(last, "baseline_cost"))
        assert "with today's weights" in job.command("explain", "e1499", "--key", "k4").stdout


def test_room_that_is_added_later_forgets_nothing_whatever_the_batches(tmp_path, models):
    early, late = stream(INFORMED * np.nan, range(300)), stream(rows=range(400, 700))
    steady = harness(tmp_path / "a", models).play(early + late)
    grown = harness(tmp_path / "b", models, None).play(early[:-5])
    grown.restart(models={"path": str(models), "precomputed": 3})
    grown.restart_with(steady.setup).play(early[-5:] + late, cuts=range(7, 600, 37))
    assert column(grown.decisions, "risk") == column(steady.decisions, "risk")


@pytest.mark.slow
def test_they_count_across_partitions_swaps_and_retraining(tmp_path, models):
    swaps = {300_000: models_in(tmp_path / "new", rounds=30)}
    options = {"partitions": 2, "swaps": swaps, "retrain": True, "out": tmp_path / "out"}
    result = boltzflow.backtest(table(keys=5), models, **options)
    assert len(result.summary["lineup"]) == 3
    assert result.summary["cost_ratio"] < 0.75
    warm = boltzflow.Engine(tmp_path / "new", warm_start=tmp_path / "out")
    actions = [warm.decide(n, [0, 0], scores=n / 10, key="k0").action for n in (1, 9)]
    assert actions == ["allow", "block"]


def decoded(models, scores, **settings):
    """The outside scores of the same event in each form, and in a batch of all."""
    setup = setup_from(models={"path": str(models), "precomputed": 2} | settings)
    built = (
        MessageBuilder(1).event("e", features, scores, "k", 0, None).value
        for features in ([1, 2], {"a": 1, "b": 2})
    )
    forms = [*built, json.dumps({"id": "e", "features": [1, 2], "scores": scores}).encode()]
    found = []
    for messages in (*([form] for form in forms), forms):
        events, rejections = Decoder(setup).events(messages, lambda row: 0)
        assert not rejections
        assert np.isnan(events.scores).all()
        found.append(events.outside)
    return found, [classifiers_behind([form], setup) for form in forms]


@pytest.mark.parametrize(
    ("scores", "settings", "expected", "words"),
    [
        ([0.25, 0], {}, [0.25, 0], None),
        ([np.nan, 1], {}, [np.nan, 1], None),
        ([None, 200], {"score_range": [0, 800]}, [np.nan, 0.25], None),
        ([0.25, 200], {}, [0.25, np.nan], "--score-range"),
        ([0.25, 0.5], {"precomputed": 1}, [np.nan], "set models.precomputed = 2"),
    ],
)
def test_every_form_gives_the_usable_ones(models, caplog, scores, settings, expected, words):
    found, counted = decoded(models, scores, **settings)
    np.testing.assert_array_equal(np.concatenate(found), [expected] * 6)
    assert counted == [2] * 3
    assert [words in line for line in ignored(caplog)] == [True] * bool(words)


@pytest.mark.parametrize(("count", "lines"), [(None, 1), (0, 0)])
def test_without_room_one_line_says_so_unless_that_was_asked_for(models, caplog, count, lines):
    assert decoded(models, [0.5, 0.5], precomputed=count)[0] == [None] * 4
    assert len(ignored(caplog)) == lines


def test_what_cannot_use_them_says_so_and_decides(models, caplog):
    assert boltzflow.Engine(models).decide("e", [1, 2], scores="high").action == "block"
    assert boltzflow.Engine(models, learner="boltzmann").decide("e", [1, 2], scores=0.5).action
    assert [line.split(": ")[1] for line in ignored(caplog)] == [
        "an event's scores are not numbers.",
        "only adaptive uses them, and learner.name is boltzmann.",
    ]


def test_a_backtest_warns_of_another_scale_and_the_advice_works(models, backtested):
    scaled = table(INFORMED * 512)
    assert "--score-range" in " ".join(boltzflow.backtest(scaled, models).summary["warnings"])
    advised = boltzflow.backtest(scaled, models, score_range=(0, 512))
    assert advised.decisions["risk"] == backtested.decisions["risk"]


def test_scores_alone_still_stand_for_the_models(models):
    engine = boltzflow.Engine(models)
    engine.decide("both", [0, 0], scores=[0.1, 0.2])
    assert engine.decide("alone", scores=0.9).scores == [0.9]
