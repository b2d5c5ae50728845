import re

import pytest

from flows.errors import JobError
from flows.settings.loading import load_settings
from flows.settings.setup import load_setup
from learners.errors import LearnerError


def from_text(tmp_path, text, flags=None, **environment):
    (tmp_path / "settings.toml").write_bytes(text.encode())
    return load_settings(tmp_path / "settings.toml", flags or {}, environment)


def test_flags_override_variables_which_override_the_file(tmp_path):
    settings = from_text(
        tmp_path,
        '[job]\nstate = "file"\nstart = "file"\nwarm_start = "file"',
        {"job.state": "flag", "job.start": None},
        BOLTZFLOW_JOB_STATE="variable",
        BOLTZFLOW_JOB_START="variable",
        BOLTZFLOW_COSTS_MATRIX="[[0, 1], [5, 0]]",
    )
    assert (settings.job.state, settings.job.start, settings.job.warm_start) == (
        "flag",
        "variable",
        "file",
    )
    assert settings.costs.matrix == ((0, 1), (5, 0))


def test_a_file_saved_on_windows_with_other_spellings_reads_alike(tmp_path):
    clean = from_text(tmp_path, "[costs]\nfalse_positive = 5")
    assert from_text(tmp_path, '\ufeff[Costs]\r\nFalse-Positive = "5"\r\n') == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[cost]", "did you mean costs?"),
        ("[costs]\nfalse_positiv = 1", "did you mean false_positive?"),
        ("[job]\nshadow = true", "belongs under [guards]"),
        ("audit = 0.1", "belongs under [feedback]"),
        ("[costs", "is not TOML"),
        ("[costs]\nfalse_positive = -1", "costs.false_positive"),
        ("[costs]\nfalse_positive = nan", "costs.false_positive"),
        ("[costs]\nmatrix = [[0, 1]]", "decisions.labels"),
        ("[costs]\nmatrix = [[0, 1], [1]]", "costs.matrix needs 2 rows"),
        ('[ledger]\nlabel_window = "soon"', "ledger.label_window"),
        ("[ledger]\nassume_label = 0", "go together"),
        ('[topics]\nevents = "labels"', "five different names"),
        ('[topics]\nevents = "my events"', "1 to 249 of the characters"),
        ('[decisions]\nfallback = "drop"', "no action is named 'drop'"),
        ("[feedback]\naudit = 0.1", "--feedback selective"),
        ('[learner]\nname = "boltzman"', "choose from"),
        ('[learner]\nname = "boltzmann"\nhalf_live = 3', "did you mean half_life?"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, words):
    with pytest.raises((JobError, LearnerError), match=re.escape(words)):
        load_setup(from_text(tmp_path, text))


def test_bandit_feedback_chooses_or_refuses_a_learner(tmp_path):
    bandit, hiding = '[feedback]\nkind = "bandit"\n', "[costs]\nmatrix = [[0, 1], [5, 1]]\n"
    assert load_setup(from_text(tmp_path, bandit)).learner == "adaptive"
    assert load_setup(from_text(tmp_path, bandit + hiding)).learner == "exp4s"
    with pytest.raises(JobError, match="needs labels"):
        load_setup(from_text(tmp_path, bandit + hiding + '[learner]\nname = "boltzmann"'))
