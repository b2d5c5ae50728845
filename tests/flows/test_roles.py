"""Which label is harmless and which actions flag, by name."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.settings.names import load_naming
from flows.settings.roles import read_roles
from flows.settings.setup import load_setup


def setup_of(tables=None, **flags):
    return load_setup(load_settings(tables or {}, flag_settings(**flags), {}))


def names(labels, actions=None, matrix=None):
    decisions = {"labels": labels.split(), "actions": actions and actions.split()}
    return {"decisions": decisions, "costs": {"matrix": matrix}}


@pytest.mark.parametrize(
    ("labels", "actions", "harmless"),
    [
        ("0 1", "allow block", "0"),
        ("1 0", "allow block", "1"),
        ("yes no", "allow block", "yes"),
        ("on_time late", "allow block", "on_time"),
        ("fraud Legit", "allow block", "Legit"),
        ("fraud legit", "block allow", "legit"),
        ("0 1", "block allow", "0"),
        ("late on_time", "block allow", None),
        ("adware BENIGN ransomware trojan", "allow block", "BENIGN"),
        ("smurf. normal. neptune.", "allow block", "normal."),
        ("dos 0 probe", "allow block", "0"),
        ("0 1 2", "allow block", None),
        ("cat dog bird", "allow block", None),
        ("benign clean trojan", "allow block", None),
    ],
)
def test_the_harmless_label_is_plain_or_not(labels, actions, harmless):
    roles = read_roles(labels.split(), actions.split())
    assert roles.harmless == (harmless and labels.split().index(harmless))
    assert roles.is_plain == bool(harmless)
    assert harmless or "--harmless" in roles.advice


@pytest.mark.parametrize(
    ("labels", "actions", "named", "expected"),
    [
        ("0 1", "ship cancel", "", ("ship", "cancel", "")),
        ("0 1", "Deny ship", "", ("ship", "Deny", "")),
        ("0 1", "allow review", "", ("allow", "review", "review")),
        ("0 1", "allow block review", "", ("allow", "block", "review")),
        ("0 1", "allow review block", "", ("allow", "block", "review")),
        ("0 1", "DECLINE Step-Up Approve", "", ("Approve", "DECLINE", "Step-Up")),
        ("0 1", "allow review cancel", "", ("allow", "cancel", "review")),
        ("0 1", "allow 3ds block", "", ("allow", "block", "3ds")),
        ("0 1", "allow review block", "review block", ("allow", "review block", "review")),
        ("0 1", "ship call cancel", "", None),
        ("0 1", "ship call cancel", "cancel", ("ship", "cancel", "call")),
        ("spam ham", "spam review ham", "", ("ham", "spam", "review")),
        ("a benign b", "a benign b", "", ("benign", "a b", "")),
        ("benign a b", "allow block review", "", ("allow", "block review", "review")),
        ("benign a b", "allow block review", "block", ("allow", "block", "review")),
    ],
)
def test_actions_allow_flag_or_review(labels, actions, named, expected):
    actions = actions.split()
    roles = read_roles(labels.split(), actions, flagging=named.split())
    if expected is None:
        assert "--flagging" in roles.advice
        assert not roles.is_plain
    else:
        parts = [roles.allow], roles.flagging, roles.reviews
        assert tuple(" ".join(actions[at] for at in part) for part in parts) == expected
        assert sorted([roles.allow, *roles.blocks, *roles.reviews]) == [*range(len(actions))]


WORDS = st.sampled_from(["0", "1", "ok", "Ham", "spam", "x", "y", "allow", "deny", "block", "hold"])
NAMES = st.lists(WORDS, min_size=2, max_size=4, unique=True)


@given(NAMES, NAMES, st.data())
def test_naming_what_is_plain_changes_nothing_and_no_action_vanishes(labels, actions, data):
    named = data.draw(st.sets(st.sampled_from(actions), max_size=len(actions) - 1))
    roles = read_roles(labels, actions, data.draw(st.none() | st.sampled_from(labels)), named)
    assert roles.is_plain == (roles.advice is None)
    if roles.is_plain:
        assert sorted([roles.allow, *roles.blocks, *roles.reviews]) == [*range(len(actions))]
        flagging = [actions[at] for at in roles.flagging]
        assert read_roles(labels, actions, labels[roles.harmless], flagging) == roles


def test_only_named_roles_change_what_the_engine_goes_by():
    tables = names("adware benign trojan")
    assert setup_of(tables).problem.costs.roles == (0, 0, (1, 2), (1, 2))
    assert setup_of(tables).vocabulary.roles.harmless == 1
    named = setup_of(tables, harmless=" Benign")
    assert named.problem.costs.roles == (1, 1, (0, 2), (0, 2))
    assert load_naming(named.settings).roles == named.vocabulary.roles


@pytest.mark.parametrize(
    ("tables", "flags", "matrix"),
    [
        (names("fraud legit"), {"harmless": "legit"}, [[5, 0], [0, 2]]),
        (names("fraud legit", "block allow"), {"flagging": "block"}, [[0, 5], [2, 0]]),
        (names("a ok b", "allow block"), {"harmless": "ok"}, [[5, 0], [0, 2], [5, 0]]),
        (names("a ok b"), {"harmless": 1}, [[0, 5, 1], [2, 0, 2], [1, 5, 0]]),
        (
            names("0 1", "allow review block", [[0, 7, 9], [9, 7, 0]]),
            {"flagging": "review, BLOCK"},
            [[0, 7, 2], [5, 7, 0]],
        ),
    ],
)
def test_the_costs_of_mistakes_follow_the_roles(tables, flags, matrix):
    assert setup_of(tables, fp_cost=2, fn_cost=5, **flags).problem.costs.matrix.tolist() == matrix


@pytest.mark.parametrize(
    ("tables", "flags", "message"),
    [
        ({}, {"harmless": "benign"}, "'benign' is none of the labels, which are 0, 1"),
        ({}, {"flagging": "block,"}, "'' is none of the actions, which are allow, block"),
        ({}, {"flagging": "allow,block"}, "leave out the action that allows"),
        (names("a b c"), {"flagging": "b,c"}, "also name the harmless label with --harmless"),
        (names("0 1", "x y z"), {"harmless": 0}, "also name the actions that flag"),
        (names("a ok b", "allow review block"), {"harmless": "ok"}, "costs.matrix needs 3 rows"),
    ],
)
def test_roles_that_cannot_be_are_refused(tables, flags, message):
    with pytest.raises(JobError, match=message):
        setup_of(tables, **flags)


def test_a_currency_is_no_part_of_the_settings_version():
    assert setup_of(currency="EUR").settings_version == setup_of().settings_version
