import json

import numpy as np
import pandas as pd
import pytest

from flows.codecs.decoding import Decoder
from tests.support.engine import setup_from
from tests.support.models import saved, trained


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    rows = np.arange(60)
    frame = pd.DataFrame({"amount": rows, "Age": rows % 7, "shop": pd.Categorical(rows % 3)})
    folder = saved(tmp_path_factory.mktemp("models"), a=trained(frame, rows % 3 == 0))

    def read(features, **events):
        decoder = Decoder(setup_from(models={"path": str(folder)}, events=events))
        message = json.dumps({"id": "a", "features": features}).encode()
        events, rejections = decoder.events([message], lambda row: 0)
        return rejections[0].reason if rejections else events.features[0]

    return read


@pytest.mark.parametrize(("absent", "value"), [("missing", np.nan), ("zero", 0)])
def test_an_absent_number_is_what_the_setting_says_and_a_category_is_missing(read, absent, value):
    row = read({"AGE": 3, "note": {"amount": 1}}, absent_features=absent)
    np.testing.assert_array_equal(row, [value, 3, np.nan])
    row = read({"amount": None, "shop": 2}, absent_features=absent)
    np.testing.assert_array_equal(row, [np.nan, value, 2])


def test_the_refusal_names_the_setting(read):
    assert "'age' is missing" in (reason := read({"amount": 1, "shop": 2}))
    assert 'events.absent_features to "missing"' in reason


@pytest.mark.parametrize("absent", ["refuse", "missing", "zero"])
@pytest.mark.parametrize("features", [{}, {"payload": {"amount": 1}}])
def test_an_object_without_any_feature_is_refused(read, absent, features):
    assert "check the setting events.features" in read(features, absent_features=absent)
