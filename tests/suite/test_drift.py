"""The simulated streams are what their names say."""

import numpy as np
import pytest

from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, UNREPORTED, simulate

EVENTS = 20_000


def stream(name, seed=0):
    return simulate((LITTLE_TO_GAIN | DRIFTING)[name], EVENTS, seed)


def surprise(one, part):
    """The log loss of the old model, less what it expected its loss to be."""
    logs = np.log(one.scores[part])
    return (one.scores[part] * logs).sum(1).mean() - logs[np.arange(2000), one.labels[part]].mean()


def test_a_seed_fixes_the_stream():
    np.testing.assert_equal(vars(stream("drift")), vars(stream("drift")))
    assert (stream("drift").labels != stream("drift", 1).labels).any()


@pytest.mark.parametrize("name", ["no drift", *DRIFTING])
def test_scores_are_right_until_there_is_drift(name):
    one = stream(name)
    late = surprise(one, slice(-2000, None))
    assert abs(late) < 0.04 if name == "no drift" else late > surprise(one, slice(2000)) + 0.2


@pytest.mark.parametrize(
    ("name", "shares"),
    [("one label in a hundred", [0.01, 0.01]), ("one negative in five reported", [0.2, 1])],
)
def test_the_stated_share_of_each_class_is_reported(name, shares):
    one = stream(name)
    found = [np.mean(one.reported[one.labels == label] != UNREPORTED) for label in range(2)]
    assert found == pytest.approx(shares, rel=0.3)


@pytest.mark.parametrize(
    ("name", "shares"),
    [("positives sooner", [0.1, 0.001]), ("positives sooner, delays spread", [0.2, 0.005])],
)
def test_each_class_has_its_delay(name, shares):
    one = stream(name)
    delays = (one.label_times - one.times) / (1000 * EVENTS)
    assert [delays[one.labels == label].mean() for label in (0, 1)] == pytest.approx(shares, 0.1)


def test_noise_changes_a_tenth_of_the_labels():
    changed = stream("noisy labels").labels != stream("no drift").labels
    assert changed.mean() == pytest.approx(0.1, abs=0.01)
