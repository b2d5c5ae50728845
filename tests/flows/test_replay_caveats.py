import pytest

from flows.cli.replay_caveats import chargeback_caveats
from flows.settings.loading import load_settings
from flows.settings.vocabulary import load_vocabulary
from producers.tables.reader import open_table
from tests.support.tables import parquet

THEIRS = ["block"] * 20 + ["allow"] * 30


@pytest.mark.parametrize(
    ("blocked", "allowed", "baseline", "said"),
    [
        (None, None, THEIRS, "is censored: 20 rows that the baseline blocked have no label"),
        (0, 0, THEIRS, "seems censored: none of the 20 rows"),
        (None, 0, None, "may be censored: it writes its negatives out, but 20 rows have"),
        (1, 0, THEIRS, None),
        (1, None, THEIRS, None),
        (None, None, ["decline"] * 50, None),
    ],
)
def test_a_censored_history_is_named(tmp_path, blocked, allowed, baseline, said):
    columns = {"label": [blocked] * 20 + [allowed] * 29 + [1], "scores": [0.5] * 50}
    path = parquet(tmp_path / "t", **columns, **({"baseline": baseline} if baseline else {}))
    settings = load_settings(None, {})
    with open_table(path, settings.table) as table:
        found = list(chargeback_caveats(table, load_vocabulary(settings, None), {"0"}))
    assert [said in each for each in found] == [True] * bool(said)
