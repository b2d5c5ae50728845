"""Model folders as people bring them, and as they arrive damaged."""

import codecs
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.classifiers.scorer import load_scorer
from learners.errors import LearnerError
from tests.support.models import CATEGORY_COLUMNS, examples, probabilities, saved, trained

ROWS = examples(seed=1, rows=20)[0]


@pytest.fixture(scope="module")
def model():
    return trained(*examples(), rounds=3, num_leaves=8, categories=CATEGORY_COLUMNS)


@pytest.fixture(scope="module")
def text(model):
    return model.model_to_string().encode()


def load(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.txt").write_bytes(content)
        return load_scorer(Path(folder))


def without_sizes(text):
    """As after an edit by hand, so that the check on the sizes cannot hide a missing one."""
    return re.sub(rb"tree_sizes=.*\n", b"", text)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text.rstrip(),
        lambda text: b"\n" + text + b"\n\n",
    ],
)
def test_a_file_saved_again_is_the_same_model(model, text, resave):
    scorer = load(resave(text))
    assert scorer.version == load(text).version
    np.testing.assert_allclose(scorer.score(ROWS)[0][:, 0], probabilities(model, ROWS))


def test_a_file_cut_anywhere_is_refused(text):
    # A file that stops after the parameters is whole: LightGBM's own program writes those.
    whole = text.index(b"end of parameters") + len(b"end of parameters")
    for end in [*range(5, whole, 23), whole - 1, *range(whole + 3, len(text) - 1)]:
        with pytest.raises(LearnerError, match=r"^\S+model.txt is damaged: .*$"):
            load(text[:end])


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (rb"split_feature=\d", b"split_feature=6", "split_feature line"),
        (rb"left_child=-?\d+", b"left_child=0", "left_child or right_child"),
        (rb"left_child=-?\d+", b"left_child=-9", "left_child or right_child"),
        (rb"num_leaves=8", b"num_leaves=9", "left_child line"),
        (rb"leaf_value=\S+", b"leaf_value=nan", "leaf_value line"),
        (rb"\nthreshold=\S+", b"\nthreshold=1,5", "no number"),
        (rb"cat_boundaries=0 \d+", b"cat_boundaries=0 99", "cat_(boundaries|threshold) line"),
        (rb"right_child=(?=\d)", b"right_child=0x", "right_child line holds something"),
        (rb"is_linear=0", b"is_linear=0\nleaf_const=\0", "leaf_const line holds something"),
        (rb"num_class=1", b"num_class=2", "do not fit num_class=2"),
        (rb"max_feature_idx=5", b"max_feature_idx=999999999", "does not name"),
        (rb"objective=.*", b"objective=regression", "not a classifier"),
        (rb"(?s).*", b"", "is empty"),
        (rb"end of trees", b"end", "has lost its line"),
        (rb"^tree", b"Notes", "not a LightGBM text model"),
        (rb"pandas_categorical:null", b"pandas_categorical:7", "not a list of lists"),
    ],
)
def test_damage_is_named(text, pattern, replacement, message):
    with pytest.raises(LearnerError, match=message):
        load(re.sub(pattern, replacement, without_sizes(text), count=1))


def test_tabs_between_numbers_give_the_same_scores(model, text):
    """LightGBM alone would take each child after a tab for the root, and never reach a leaf."""
    tabbed = re.sub(rb"(?m)^\w+_child=.*", lambda line: line[0].replace(b" ", b"\t"), text)
    np.testing.assert_allclose(load(tabbed).score(ROWS)[0][:, 0], probabilities(model, ROWS))


def test_one_lost_digit_is_noticed(text):
    with pytest.raises(LearnerError, match="sizes that tree_sizes lists"):
        load(re.sub(rb"(leaf_value=-?0\.)\d", rb"\1", text, count=1))


@pytest.fixture(scope="module")
def kinds(text):
    others = [trained(*examples(classes=3), rounds=1, num_leaves=4)]
    others.append(trained(*examples(), rounds=2, num_leaves=4, linear_tree=True))
    texts = [text, *(other.model_to_string().encode() for other in others)]
    return [without_sizes(each) for each in texts]


JUNK = [b"", b"-1", b"0", b"1", b"7", b"2147483648", b"1e400", b"nan", b"\0", b"\xff", b"\n", b"="]


@settings(max_examples=400)
@given(st.randoms(use_true_random=True))
def test_any_damage_gives_a_one_line_error_or_a_working_model(kinds, random):
    head, mark, tail = random.choice(kinds).partition(b"end of trees")
    pieces = re.split(rb"([ =\n])", head)
    for _ in range(random.randint(1, 2)):
        pieces[random.randrange(len(pieces))] = random.choice(JUNK)
    try:
        outcome = load(b"".join(pieces) + mark + tail).score(np.nan_to_num(ROWS))[0]
    except LearnerError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert re.fullmatch(r".*model\.txt .*", outcome)
    else:
        np.testing.assert_allclose(outcome.sum(axis=2), 1)


def test_other_files_in_the_folder_are_left_alone(model, tmp_path):
    saved(tmp_path, b=model, a=model)
    (tmp_path / "b.txt").rename(tmp_path / "b.TXT")
    (tmp_path / "._a.txt").write_bytes(b"\0\5\26\7")
    (tmp_path / "notes.md").write_text("Trained in May.")
    assert load_scorer(tmp_path).names == ("a", "b")


def test_the_version_follows_the_models_content(model, text):
    assert load(text).version != load(model.model_to_string(num_iteration=2).encode()).version


def test_a_wrong_folder_is_named(model, tmp_path):
    with pytest.raises(LearnerError, match="does not exist"):
        load_scorer(tmp_path / "absent")
    with pytest.raises(LearnerError, match=r"holds no \*.txt model"):
        load_scorer(tmp_path)
    saved(tmp_path, a=model)
    with pytest.raises(LearnerError, match=r"leaf_model: c is none of a\.txt"):
        load_scorer(tmp_path, leaf_model="c")
    saved(tmp_path, b=trained(*examples(classes=3)))
    with pytest.raises(LearnerError, match=r"a\.txt has 2 classes, but b\.txt has 3"):
        load_scorer(tmp_path)


@pytest.mark.parametrize("content", ["", '["a"]', '["a", "a"]', '{"a": 0}', "a,b"])
def test_class_names_must_fit_the_models(model, tmp_path, content):
    (saved(tmp_path, a=model) / "classes.json").write_text(content)
    with pytest.raises(LearnerError, match=r"classes\.json"):
        load_scorer(tmp_path)
