import numpy as np
import pytest

from benchmarks.intervals import audit_coverage, saving_coverage
from flows.report.intervals import saving


@pytest.mark.parametrize(("spell", "rate"), [(0, 0.02), (0, 0.0005), (0.01, 0.02), (0.025, 0.02)])
def test_the_savings_intervals_cover_under_lasting_spells(spell, rate):
    per_event, share, plain = saving_coverage(spell, rate, streams=1000)
    assert 0.91 <= per_event <= 0.98
    assert 0.91 <= share <= 0.98
    assert (plain < 0.7) == (spell > 0)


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
