import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.intervals import audit_coverage, saving_coverage
from flows.saving import saving, too_few_labels


@pytest.mark.parametrize(
    ("spell", "rate", "periods"),
    [(0, 0.02, 1200), (0, 0.0005, 1200), (0.025, 0.02, 1200), (0.01, 0.02, 12)],
)
def test_the_savings_intervals_cover_under_lasting_spells(spell, rate, periods):
    per_event, share, plain = saving_coverage(spell, rate, 300, periods)
    assert 0.91 <= per_event <= 0.99
    assert 0.90 <= share <= 0.995
    assert (plain < 0.7) == (spell > 0)


def test_mistakes_that_end_with_the_warm_up_leave_a_sure_saving():
    baseline = np.random.default_rng(0).poisson(0.3, 1200)
    found = saving(baseline * (np.arange(1200) < 50), baseline, np.full(1200, 5))
    assert 0.7 < found.share_interval[0] < found.share < found.share_interval[1] <= 1


@given(st.integers(0, 2**32), st.integers(3, 200), st.floats(0.1, 3), st.floats(0, 4))
def test_the_share_and_the_amount_agree_in_sign(seed, periods, ratio, wildness):
    random = np.random.default_rng(seed)
    costs, baseline = random.lognormal(0, wildness, (2, periods)) * [[ratio], [1]]
    squares = ((baseline - costs) ** 2).sum() / 30 * (seed % 2)
    found = saving(costs, baseline, random.integers(1, 100, periods), squares=squares)
    if found.share_interval:
        assert found.share_interval[0] <= found.share + 1e-9
        assert found.share - 1e-9 <= found.share_interval[1] <= 1
        assert np.sign(found.share_interval).tolist() == np.sign(found.per_event_interval).tolist()


@pytest.mark.parametrize(
    ("counts", "few"),
    [([99], True), ([100], False), ([6000, 9], True), ([0, 6000], True), ([90, 5, 5], False)],
)
def test_labels_are_too_few_in_all_or_beside_the_commonest_class(counts, few):
    assert too_few_labels(counts) == few


def test_a_few_differences_get_no_interval():
    baseline = np.ones(1200)
    found = saving(baseline * (np.arange(1200) >= 12), baseline, 50 * baseline)
    assert found.share == pytest.approx(0.01)
    assert found.share_interval is found.per_event_interval is None


@pytest.mark.parametrize(("misses", "right_cost"), [(600, 0), (3000, 0), (600, -0.01)])
def test_the_selective_estimate_is_unbiased_and_its_interval_covers(misses, right_cost):
    covered, ratio = audit_coverage(misses, 600, right_cost)
    assert 0.93 <= covered <= 0.99
    assert ratio == pytest.approx(1, abs=0.04)


def test_an_audit_that_often_finds_no_mistake_still_covers():
    assert audit_coverage(misses=60, streams=300)[0] >= 0.95
