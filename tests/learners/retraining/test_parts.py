"""Packed rows, conversions between sets of features, and the rules for retiring."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from learners.adaptive.contest import Standing
from learners.adaptive.retiring import after_review, before_swap
from learners.features import Conversion, FeatureSet, union
from learners.problem import MOST_DEPLOYED
from learners.retraining.packing import pack, packed_sizes, unpack

STANDINGS = st.builds(Standing, st.floats(0, 1e5), st.floats(-10, 10), st.floats(0, 1))
NEW, WINNER, LOSER = Standing(0, 0, 0), Standing(9000, 5, 0.95), Standing(9000, -5, 0.02)
HELPER = Standing(9000, -1, 0.4)


@given(arrays(st.sampled_from(["f4", "f8"]), array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_rows_come_back_as_they_were_packed(rows):
    data, sizes = pack(rows), packed_sizes(rows)
    assert len(data) == sizes.sum()
    assert np.array_equal(unpack(data, sizes, rows.shape[1]), rows, equal_nan=True)


def test_features_are_matched_by_name_and_categories_by_value():
    old = FeatureSet(3, ("a", "shop", "gone"), {1: ("x", "y")})
    new = FeatureSet(3, ("shop", "added", "a"), {0: ("z", "y")})
    both = union([new, old])
    assert both == FeatureSet(4, ("shop", "added", "a", "gone"), {0: ("z", "y", "x")})
    rows = np.array([[1, 0, 7], [2, 1, 8], [3, np.nan, 9]], np.float32)
    expected = [[np.nan, np.nan, 1], [1, np.nan, 2], [np.nan, np.nan, 3]]
    assert np.array_equal(Conversion(old, new)(rows), expected, equal_nan=True)
    assert np.array_equal(Conversion(both, old)(Conversion(old, both)(rows)), rows, equal_nan=True)


@given(st.lists(STANDINGS, max_size=MOST_DEPLOYED - 1))
def test_the_deployed_models_stay_and_a_swap_always_finds_room(standings):
    assert after_review(standings)[-1] == len(standings)
    assert 1 <= len(before_swap(standings)) < MOST_DEPLOYED


@pytest.mark.parametrize(
    ("standings", "reviewed", "beside_new"),
    [
        ([NEW], [0, 1], [0, 1]),
        ([WINNER], [1], [1]),
        ([LOSER], [0, 1], [0]),
        ([NEW, NEW], [0, 1, 2], [0, 1]),
        ([LOSER, NEW], [0, 2], [0, 2]),
        ([HELPER, NEW], [0, 1, 2], [0, 2]),
        ([Standing(9000, 2, 0.6), NEW], [0, 1, 2], [1, 2]),
        ([HELPER, WINNER], [2], [2]),
    ],
)
def test_who_is_retired(standings, reviewed, beside_new):
    assert (after_review(standings), before_swap(standings)) == (reviewed, beside_new)


def test_a_space_in_a_name_matches_the_underscore_that_lightgbm_writes():
    spaced, lightgbm = FeatureSet(2, ("card type", "a b")), FeatureSet(2, ("a_b", "card_type"))
    assert spaced.fits(lightgbm)
    assert union([spaced, lightgbm]) == spaced
    assert Conversion(spaced, lightgbm)(np.array([[1.0, 2.0]])).tolist() == [[2, 1]]
    twins = FeatureSet(2, ("a b", "a_b"))
    assert union([twins]) == twins
    assert Conversion(twins, twins).columns.tolist() == [0, 1]
