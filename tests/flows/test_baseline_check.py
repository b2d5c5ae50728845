import numpy as np
import pytest

from flows.baseline_check import BaselineCheck


def checked(seed, rows, shift, miss, weight=1.0, batch=None):
    """The scores' log-odds are too high by `shift`, and a false alarm costs 1."""
    random, check = np.random.default_rng(seed), BaselineCheck()
    odds = random.normal(-3, 2.5, rows)
    labels = 1 * (random.random(rows) < 1 / (1 + np.exp(-odds)))
    scores = 1 / (1 + np.exp(-odds - shift))
    extra, flagged = np.where(labels, miss, -1.0), scores > 1 / (1 + miss)
    columns = scores, labels, np.full(rows, weight), extra, flagged
    for start in range(0, rows, batch or rows):
        check.add(*(column[start : start + (batch or rows)] for column in columns))
    return check.straw_man(), scores, extra, flagged


@pytest.mark.parametrize("rows", [10, 250, 5000])
def test_calibrated_scores_are_no_straw_man(rows):
    for seed in range(40):
        assert checked(seed, rows, 0, [0.2, 1, 20][seed % 3], weight=1 + 99 * (seed % 2))[0] is None


@pytest.mark.parametrize("shift", [-3, 3])
def test_shifted_scores_get_a_cut_that_saves_what_is_said(shift):
    found, scores, extra, flagged = checked(0, 3000, shift, 5)
    assert np.log(found.cut / (1 - found.cut)) == pytest.approx(shift - np.log(5), abs=0.7)
    assert found.saved == extra[~flagged].sum() - extra[scores <= found.cut].sum()
    assert checked(0, 3000, shift, 5, batch=1)[0] == pytest.approx(found)


def test_a_few_labels_prove_nothing_however_heavy():
    assert checked(0, 100, 3, 5, weight=100.0)[0] is None


def test_calibration_is_judged_without_costs():
    check, scores = BaselineCheck(), np.full(1000, 0.6)
    check.add(scores, 1 * (np.arange(1000) < 20), np.ones(1000), np.zeros(1000), scores > 0.5)
    found = check.straw_man()
    assert found.cut is None
    assert "they average 60.0%, but 2.0% of" in found.calibration_fault()
