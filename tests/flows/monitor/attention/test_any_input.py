import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flows.messages import Limits
from producers.messages.times import EARLIEST, LATEST
from tests.support.job_outputs import NOON, decision, outcome
from tests.support.watched_streams import DAY, at_end, feed, look, new_tally, steady

TIMES = st.integers(NOON - 70 * DAY, NOON + 2 * DAY) | st.sampled_from([EARLIEST, NOON, LATEST])
NUMBERS = st.sampled_from([0.0, 1.0, -1.0, 1e-300, 0.5, 1e308, -1e308])
ACTIONS = st.sampled_from(["allow", "block", "other"])
SHARED = {"key": st.sampled_from("ab"), "time": TIMES, "proposed": st.none() | ACTIONS}
DECISIONS = st.fixed_dictionaries(
    SHARED
    | {"action": ACTIONS, "scores": st.sampled_from([[], [0.0], [1.0]]), "label_chance": NUMBERS}
)
OUTCOMES = st.fixed_dictionaries(
    SHARED
    | {"action": ACTIONS, "baseline": ACTIONS, "label": st.sampled_from(["0", "1", None])}
    | {"label_time": TIMES, "weight": NUMBERS}
    | dict.fromkeys(["cost", "baseline_cost", "proposed_cost"], st.none() | NUMBERS)
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(DECISIONS, max_size=5), st.lists(OUTCOMES, max_size=5), st.booleans())
def test_any_messages_give_concerns_with_real_figures(decisions, outcomes, chargebacks):
    tally = new_tally(chargebacks)
    feed(
        tally,
        [decision(**each) for each in decisions] * 30,
        [outcome(at, **each) for at, each in enumerate(outcomes * 30)],
    )
    top, by_key, *_ = look(tally, Limits(0.01, {"block": 1}, {"other": 1}))
    assert set(by_key) <= {"a", "b"}
    assert all("nan" not in each.detail and "inf" not in each.detail for each in top)


def test_an_absurd_cost_in_one_key_hides_nothing_in_another():
    stream = steady(events=12_000)
    stream.stakes[stream.rows(0, stream.at(0.1), key=2)] = 1e100
    stream.flip(stream.rows(stream.at(0.9), key=1))
    assert "Cost per label" in at_end(stream).by_key["k1"].detail
