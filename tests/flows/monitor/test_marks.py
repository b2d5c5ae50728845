from hypothesis import given
from hypothesis import strategies as st

from flows.messages import Start, Versions
from flows.monitor.marks import MAX_MARKS, Marks
from tests.support.job_outputs import NOON, decision
from tests.support.progress import progress


def made(time, models="m1", settings="live", job="j1", **fields):
    proposed = "block" if settings == "shadow" else None
    versions = Versions(models, settings, job)
    return decision(time=time, versions=versions, **{"proposed": proposed} | fields)


def titles(*batches, starts=()):
    marks = Marks()
    for batch in batches:
        marks.add_decisions(batch)
    for _ in range(2):
        marks.add_progress({n: progress(starts=own) for n, own in enumerate(starts)})
    return [(mark.time, mark.title) for mark in marks.marks()]


@given(st.data(), st.lists(st.integers(0, 500), min_size=1, max_size=4))
def test_one_change_gives_one_mark_in_any_order_of_reading(data, lags):
    """On a backlog, each partition meets the changes at another time."""
    eras = [("m1", "shadow"), ("m1", "live"), ("m2", "live"), ("m1", "live"), ("m2", "live")]
    eras += [("m2", "other"), ("m2", "shadow"), ("m3", "live", "j2")]
    unread = {
        n: [made(lag + at, *eras[at // 3], partition=n) for at in range(3 * len(eras))]
        for n, lag in enumerate(lags)
    }
    batches = []
    while left := [n for n in unread if unread[n]]:
        n, size = data.draw(st.sampled_from(left)), data.draw(st.integers(1, 12))
        batches.append(unread[n][:size])
        del unread[n][:size]
    expected = ["Went live", *["Models swapped"] * 3, "Settings changed", "Shadow mode"]
    assert titles(*batches) == [
        (min(lags) + 3 * at, title) for at, title in enumerate([*expected, "New state"], 1)
    ]


def test_an_idle_partition_adds_no_mark():
    busy = [made(at, models) for at, models in enumerate(["m1", "m2", "m3", "m3"])]
    idle = [made(0, partition=1), made(99, "m3", partition=1)]
    assert titles(idle, busy) == [(1, "Models swapped"), (2, "Models swapped")]


def test_a_wild_time_or_a_fallback_at_the_change_does_not_mislead():
    fallback = made(0, settings="shadow", scores=[], proposed=None)
    batch = [made(NOON), fallback, made(NOON + 2, settings="shadow")]
    assert titles(batch) == [(NOON, "Shadow mode")]


def test_restarts_are_marked_once_unless_their_change_is():
    def starts(late, reached):
        return [
            Start(NOON + late, None, "live"),
            Start(NOON + late + 2000, reached, "live"),
            Start(NOON + late + 4000, 20, "cold", frozen=True, changed=True),
        ]

    partitions = [starts(0, 10), starts(300, 4), starts(500, None)]
    for batch in ([], [made(20)], [made(20), made(21, settings="cold")]):
        assert titles(batch, starts=partitions) == [(10, "Restart"), (20, "Frozen mode")]


def test_only_the_latest_marks_are_kept():
    found = titles([made(at, f"m{at}", f"s{at}") for at in range(1000)])
    assert (len(found), found[-1][0]) == (MAX_MARKS, 999)
