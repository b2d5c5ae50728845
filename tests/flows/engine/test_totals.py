"""The totals behind the alerts say what the monitor says of the same outcomes."""

import json

import pytest

from flows.codecs.outputs import OUTCOMES
from flows.monitor.sums import Sums
from flows.monitor.tally import Tally
from flows.settings.names import Naming
from tests.support.engine import Harness, is_event
from tests.support.traffic import messy_stream

STREAM = messy_stream(400)


def monitors_sums(harness):
    tally = Tally(Naming.of(harness.setup.vocabulary), False, "events")
    tally.add_outcomes(0, [OUTCOMES.one(json.dumps(one)) for one in harness.outcomes])
    return Sums.of(tally.timeline.totals().sum(axis=0))


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"guards": {"shadow": True, "capacity_per_hour": {"block": 60}}},
        {"guards": {"shadow": True}, "feedback": {"kind": "selective", "audit": 0.3}},
    ],
)
def test_through_corrections_and_a_restart(tmp_path, tables):
    harness = Harness(tmp_path, learner={"name": "boltzmann"}, **tables)
    totals = harness.play(STREAM[:500], [99]).restart().play(STREAM[500:]).engine.counters.totals
    sums = monitors_sums(harness)
    judged = sums.proposed if tables else sums.acted
    assert judged.false_positives > 0
    assert totals == pytest.approx(
        {
            "proposed_cost": sums.proposed.cost,
            "proposed_baseline_cost": sums.proposed.baseline_cost,
            "outcomes_uncompared": 0,
            "negatives": judged.negatives,
            "false_positives": judged.false_positives,
        }
    )


@pytest.mark.parametrize("shadow", [False, True])
def test_costs_that_bandit_feedback_hides_are_counted(tmp_path, shadow):
    tables = {"feedback": {"kind": "bandit"}, "guards": {"shadow": shadow}}
    harness = Harness(tmp_path, learner={"name": "exp4s"}, **tables).play(
        [*filter(is_event, STREAM)]
    )
    paid = {"cost": 0.37, "time": STREAM[-1]["time"]}
    harness.play([{"id": one["id"], "key": one["key"]} | paid for one in harness.decisions])
    sums = monitors_sums(harness)
    hidden = (sums.proposed if shadow else sums.acted).uncompared
    assert harness.engine.counters.totals["outcomes_uncompared"] == hidden > 0
