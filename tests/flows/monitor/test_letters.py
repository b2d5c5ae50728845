import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.monitor.letters import MAX_KINDS, OTHERS, LetterKind, Letters
from tests.support.engine import HOUR
from tests.support.job_outputs import NOON, letter
from tests.support.progress import progress

RARE = [(letter("labels", 0, "unknown_label", reason="label a: odd", key=b"\xff"), NOON)]
FLOOD = [(letter("events", n, reason=f"event {n}: cut off"), NOON + 1 + n) for n in range(20)]


def letters_of(pairs):
    letters = Letters("events")
    letters.add(*zip(*pairs, strict=True))
    return letters


@given(st.permutations(RARE + FLOOD + FLOOD[:5]))
def test_a_flood_of_one_kind_hides_no_other_and_repeats_count_once(pairs):
    assert letters_of(pairs).kinds() == [
        LetterKind(
            "malformed", 20, NOON + 1, NOON + 20, "event 19: cut off", "default", "events/0@19"
        ),
        LetterKind("unknown_label", 1, NOON, NOON, "label a: odd", "\ufffd", "labels/0@0"),
    ]


def test_further_kinds_are_pooled():
    kinds = letters_of((letter("events", n, f"kind {n}"), n) for n in range(80)).kinds()
    assert (len(kinds), kinds[0].kind, kinds[0].count) == (MAX_KINDS + 1, OTHERS, 30)


@pytest.mark.parametrize(
    ("dead", "decided", "level"),
    [(0, 0, None), (20, 2000, None), (20, 1999, "warning"), (1, 50, None), (1, 0, "problem")],
)
def test_they_are_a_concern_when_recent_and_frequent(dead, decided, level):
    letters = letters_of([(letter("events", 99), NOON - HOUR), *FLOOD, *RARE])
    recent = progress(recent_events={"events_dead": dead, "events_decided": decided})
    found = list(letters.concerns([recent]))
    assert [(one.level, one.since) for one in found] == [(level, NOON + 1)] * bool(level)
    assert all("malformed: event 19: cut off." in one.detail for one in found)


def test_labels_hide_no_event_of_the_same_kind():
    pairs = [(letter("events", 0), NOON), *((letter("labels", n), NOON + 1) for n in range(20))]
    kinds = letters_of(pairs).kinds()
    assert [(one.count, one.source) for one in kinds] == [(20, "labels/0@19"), (1, "events/0@0")]
