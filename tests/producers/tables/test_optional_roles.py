"""The baseline, the loss and the label's source, and tables that mean other things by the names."""

import numpy as np
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_equal

from producers.errors import InputError
from producers.tables.frames import frame_events, frame_labels
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline

NUMBERS = {"a": [1], "baseline": [2], "amount": [3], "loss": [4], "label_source": [5]}


def frame(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"id": range(rows), "label": [1] * rows} | columns)


def scored(**columns):
    given = frame(**columns)
    return given.append_column("scores", [[0.5] * len(given)])


def opened(given, wanted=None, fields=(), **settings):
    with open_table(given, TableSettings(time="", **settings), wanted, fields) as table:
        return table, next(table.chunks())


def roles_in(chunk):
    return [name for name in ("baselines", "losses", "sources") if getattr(chunk, name) is not None]


def test_the_three_roles():
    given = scored(
        Baseline=["1.0", "true", "Block", "block", "block", ""],
        loss=["$7.50", "0", "", "1", "2", "3"],
        labelSource=["bank", None, " analyst ", "NA", "bank", "bank"],
    )
    table, chunk = opened(given)
    assert (table.has_baselines, table.baseline_values) == (True, ("1", "block"))
    assert chunk.baselines == ["1", "1", "block", "block", "block", None]
    assert_equal(chunk.losses, [7.5, nan, nan, 1, 2, 3])
    assert chunk.sources == ["bank", None, "analyst", None, "bank", "bank"]


@pytest.mark.parametrize(
    "settings",
    [
        {"baseline": "", "loss": "", "label_source": ""},
        {"ignore": ("baseline", "loss", "label_source")},
        {"key": "baseline", "label": "loss", "context": "label_source"},
    ],
)
def test_columns_that_are_turned_off_or_taken_have_no_optional_role(settings):
    table, chunk = opened(scored(**NUMBERS), **settings)
    assert (roles_in(chunk), table.has_baselines, table.baseline_values) == ([], False, ())


def test_an_empty_column_or_two_of_one_name_give_no_role():
    assert not roles_in(opened(scored(baseline=[None], Loss=[1], LOSS=[2]))[1])


@pytest.mark.parametrize(
    ("wanted", "features", "roles"),
    [
        (None, [1, 2, 3, 4, 5], []),
        (FeatureSpec(5), [1, 2, 3, 4, 5], []),
        (FeatureSpec(4), [1, 2, 4, 5], []),
        (FeatureSpec(2), [1, 3], ["baselines", "losses", "sources"]),
        (FeatureSpec(1), [1], ["baselines", "losses", "sources"]),
        (FeatureSpec(2, ("Loss", "a")), [4, 1], ["baselines", "sources"]),
        (FeatureSpec(1, ("baseline",)), [2], ["losses", "sources"]),
    ],
)
def test_a_column_that_the_models_use_stays_a_feature(wanted, features, roles):
    given, settings = frame(**NUMBERS), TableSettings()
    _, chunk = opened(given, wanted, ["amount"])
    assert (chunk.features.tolist(), chunk.amounts.tolist()) == ([features], [[3]])
    assert roles_in(chunk) == roles
    if wanted:
        events = frame_events(given, settings, wanted, 0, ["amount"])
        labels = frame_labels(given, settings, 0, wanted, ["amount"])
        assert events.features.tolist() == [features]
        assert events.baselines == chunk.baselines
        assert_equal((labels.losses, labels.sources), (chunk.losses, chunk.sources))


def test_a_width_that_does_not_tell_which_columns_are_features_is_refused():
    with pytest.raises(InputError, match=r"the models need 3; choose them with table.features"):
        opened(frame(**NUMBERS), FeatureSpec(3), ["amount"])


@pytest.mark.parametrize("wanted", [FeatureSpec(3), FeatureSpec(3, ("x", "y", "z"))])
def test_a_list_of_features_is_found_beside_them(wanted):
    _, chunk = opened(frame(vector=[[1, 2, 3]], baseline=["block"]), wanted)
    assert (chunk.features.tolist(), chunk.baselines) == ([[1, 2, 3]], ["block"])


def test_a_loss_that_is_an_amount_or_a_feature_is_not_the_real_loss():
    assert opened(scored(loss=[4]), fields=["loss"])[1].losses is None
    labels = frame(loss=[4])
    assert frame_labels(labels, TableSettings(), 0, FeatureSpec(2, ("a", "loss"))).losses is None
    assert frame_labels(labels, TableSettings(), 0, FeatureSpec(2, ("a", "b"))).losses == [4]
    with pytest.raises(InputError, match="column paid cannot be both the loss and a feature"):
        opened(frame(paid=[4]), FeatureSpec(1, ("paid",)), loss="paid")


def test_columns_that_the_settings_name_are_required_and_are_no_features():
    names = {"baseline": "rule", "loss": "paid", "label_source": "by"}
    _, chunk = opened(frame(a=[1], rule=["block"], paid=[4], by=["bank"]), **names)
    assert (chunk.features.tolist(), len(roles_in(chunk))) == ([[1]], 3)
    for role, name in names.items():
        with pytest.raises(InputError, match=f"Set table.{role} to its name"):
            opened(frame(a=[1]), **{role: name})


@pytest.mark.parametrize(
    ("role", "cells", "problem"),
    [
        ("loss", ["1"] * 9000 + ["total"], "row 9,001, column .*'total' is not a number"),
        ("loss", [np.inf], "inf is not a loss"),
        ("baseline", np.arange(2000) / 7, "too many for the actions"),
        ("baseline", [[1, 2]], "holds list"),
        ("label_source", ["x" * 2000], "is longer than"),
    ],
)
def test_an_unreadable_column_is_an_error_only_if_the_settings_name_it(
    role, cells, problem, caplog
):
    assert not roles_in(opened(scored(**{role: cells}))[1])
    (warning,) = caplog.messages
    assert f"column {role} is ignored" in warning
    with pytest.raises(InputError, match=problem):
        opened(scored(mine=cells), **{role: "mine"})


def test_frames_are_warned_of_once_and_only_for_what_is_read(caplog):
    given = scored(LoSs=["total"])
    frame_events(given, TableSettings(), None, 0)
    assert not caplog.messages
    for _ in range(3):
        assert frame_labels(given, TableSettings(), 0).losses is None
    assert len(caplog.messages) == 1


def test_a_frames_losses_and_sources_stay_with_their_labels():
    given = frame(label=[None, 1, 0], loss=[1, 2, None], label_source=["a", None, "c"])
    labels = frame_labels(given, TableSettings(), 0)
    assert_equal((labels.ids, labels.losses, labels.sources), (["1", "2"], [2, nan], [None, "c"]))
    assert not frame_labels(given.slice(0, 1), TableSettings(), 0).ids


def test_everything_stays_with_its_row_through_sorting_delays_and_missing_labels():
    rows, random = np.arange(20_000), np.random.default_rng(0)
    given = scored(
        time=random.integers(0, 10**7, len(rows)),
        label=rows % 3 - 1,
        baseline=rows % 5,
        amount=-rows,
        loss=rows % 7 * 1.5,
        label_source=[f"s{row % 11}" if row % 11 else None for row in rows],
    )
    labelled = []
    with open_table(given, TableSettings(time_unit="ms"), None, ["amount"]) as table:
        assert table.label_counts == {"0": 6667, "1": 6666}
        for batch in timeline(table, "0s..2h", missing_share=0.5, withheld={"0"}):
            events, labels = batch.events, batch.labels
            own = np.array(events.ids, int)
            assert events.baselines == [str(row % 5) for row in own]
            assert_equal(events.amounts[:, 0], -own * 1.0)
            lost = [at for at, row in enumerate(own) if row % 3 and not events.labels[at]]
            assert np.isnan(events.losses[lost]).all()
            assert not any(events.sources[at] for at in lost)
            own = np.array(labels.ids, int)
            assert_equal(labels.losses, np.where(own % 7, own % 7 * 1.5, nan))
            assert labels.sources == [f"s{row % 11}" if row % 11 else None for row in own]
            labelled += labels.values
    assert set(labelled) == {"1"}
    assert 3100 < len(labelled) < 3600
