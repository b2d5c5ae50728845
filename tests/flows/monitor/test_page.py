"""What a reader of the monitor's page sees, in a browser."""

import re

import pytest
from msgspec.structs import replace

from flows.monitor.page import render
from tests.support.job_outputs import HOSTILE, NOON, decision, letter, outcome
from tests.support.monitored import HOUR, messages, shown, steady_rows, tallied
from tests.support.page_checks import assert_contrast, assert_prints_whole, assert_whole


@pytest.fixture
def page_of(browser):
    return lambda *given, **more: browser.open(render(shown(*given, **more)))


def figure(page, title):
    """Its recent value and its lifetime's."""
    pair = page.locator(".pair", has=page.get_by_role("heading", name=title, exact=True))
    return pair.locator(".value").all_inner_texts()


def key_row(page, key):
    """By column, the recent figure and the lifetime's."""
    cells = page.locator("#keys tr", has=page.get_by_role("link", name=key, exact=True)).locator(
        "td"
    )
    return {one.get_attribute("data-label"): one.inner_text().split() for one in cells.all()}


def test_a_quiet_key_that_turns_bad_is_named_at_the_top_and_listed_first(page_of):
    busier = steady_rows(9000, [f"shop-{n}" for n in range(60)])
    own = steady_rows(80, ["quiet"], seed=1) + [("quiet", "0", "block", "block")] * 40
    decisions, outcomes = messages(busier, step=6 * HOUR // 9000)
    more, judged = messages(own, step=6 * HOUR // 120)
    judged = [replace(one, sequence=9000 + one.sequence) for one in judged]
    tally = tallied(*(sorted(each, key=lambda one: one.time) for each in [decisions + more]))
    tally.add_outcomes(0, outcomes + judged)
    page = page_of(tally, window=HOUR)
    assert page.inner_text("h1").startswith("Key quiet: ")
    assert re.search(r"Since 15 Nov 2023 1[56]:", page.inner_text("#concerns"))
    assert page.inner_text("#keys tbody th a") == "quiet"
    assert key_row(page, "quiet")["False-positive rate"][0] == "100.0%"
    assert not page.locator("#verdict.good, #state .good").count()
    for check in (assert_whole, assert_prints_whole, assert_contrast):
        check(page)


def shadow_rows():
    """The learner would lose on key a and gain on key b."""
    loses = [("a", "0", "allow", "allow", "block"), ("a", "1", "block", "block", "block")]
    return (loses * 2 + [("b", "1", "allow", "allow", "block")]) * 100


def test_shadow_mode_shows_the_learners_own_figures_and_a_loss_as_a_loss(page_of):
    page = page_of(tallied(*messages(shadow_rows())))
    verdict = page.locator("#go-live .notice")
    assert "bad" in verdict.get_attribute("class")
    assert "Loss The learner would have cost 100 (100.0%) more" in verdict.inner_text()
    assert "it gains on 1, and loses on 1" in page.inner_text("#go-live")
    assert figure(page, "Learner's saving") == ["−100.0%"] * 2
    assert figure(page, "Learner's false-positive rate") == ["100.0%"] * 2
    assert (key_row(page, "a")["Saving"], key_row(page, "b")["Saving"]) == (
        ["−200"] * 2,
        ["100"] * 2,
    )


def test_after_going_live_the_page_is_about_the_job(page_of):
    page = page_of(tallied(*messages(shadow_rows())), job={"shadow": False})
    assert not page.locator("#go-live").count()
    assert "Mode: live" in page.inner_text("#job")
    assert figure(page, "Saving") == ["0.0%"] * 2


def test_the_proposals_line_ends_at_their_cost_where_bounds_overrule_the_baseline(page_of):
    forced, missed = ("a", "1", "block", "allow", "block"), ("a", "1", "allow", "allow", "allow")
    decisions, outcomes = messages([forced] * 134 + [missed] * 171)
    for one in outcomes[:134]:
        one.proposed_baseline_cost = 0.0
    page = page_of(tallied(decisions, outcomes))
    assert "171 against 171" in page.inner_text("#go-live .notice")
    legend = page.locator("#go-live .legend li").all_inner_texts()
    assert [" ".join(one.split()) for one in legend] == ["learner's proposals 171", "baseline 171"]


@pytest.mark.parametrize("proposed", [None, "allow"])
def test_what_bandit_feedback_cannot_tell_is_a_dash(page_of, proposed):
    """A cost of 0 gives its label away. Another amount does not."""
    own = {"proposed": proposed}
    told = [
        outcome(n, "0", "allow", "allow", proposed_cost=proposed and 0.0, **own) for n in range(82)
    ]
    paid = [outcome(82 + n, None, "block", "allow", cost=37.5, **own) for n in range(18)]
    page = page_of(tallied([decision(**own)], told + paid))
    for title in ("saving", "false-positive rate", "recall"):
        assert figure(page, ("learner's " * bool(proposed) + title).capitalize()) == ["–"] * 2
    assert "only the cost of the action taken" in page.inner_text("#unknowns")
    assert ("Cannot tell" in page.inner_text("main")) == bool(proposed)


@pytest.mark.parametrize("blocks_get_labels", [True, False])
def test_labels_depend_on_the_action_only_if_those_that_are_due_do(page_of, blocks_get_labels):
    rows = [
        (key, label if blocks_get_labels or action == "allow" else None, action, baseline)
        for key, label, action, baseline in steady_rows(2000)
    ]
    wave = [("a", None, "block", "block")] * 1000
    decisions, outcomes = messages(rows, step=10_000, delay=HOUR)
    later, _ = messages(wave, first=20_000)
    waiting = [replace(one, time=one.time + HOUR // 2) for one in later]
    due = [one for one in outcomes if one.label_time <= waiting[-1].time]
    text = page_of(tallied(decisions + waiting, due)).inner_text("#verdict")
    assert ("Labels depend on the action" in text) != blocks_get_labels


def test_each_kind_of_dead_letter_keeps_its_reason_time_and_key(page_of):
    tally = tallied([decision()])
    kinds = ["oversized", "wrong_width", *["malformed"] * 20]
    letters = [
        letter("events", n, one, reason=f"why {n}", key=b"k%d" % n) for n, one in enumerate(kinds)
    ]
    tally.letters.add(letters, [NOON + 60_000 * n for n in range(22)])
    rows = page_of(tally).locator("#dead-letters tbody tr").all_inner_texts()
    assert [[cell.strip() for cell in row.split("\t")] for row in rows] == [
        ["malformed", "20", "15 Nov 2023 12:21 UTC", "k21", "events/0@21", "why 21"],
        ["wrong_width", "1", "15 Nov 2023 12:01 UTC", "k1", "events/0@1", "why 1"],
        ["oversized", "1", "15 Nov 2023 12:00 UTC", "k0", "events/0@0", "why 0"],
    ]


def test_a_swap_and_going_live_are_marked_on_the_charts(page_of):
    decisions, outcomes = messages(shadow_rows()[:100] + steady_rows(200), step=10_000)
    for n, one in enumerate(decisions[100:], 100):
        one.versions = replace(one.versions, settings="live", models="m1" if n < 200 else "m2")
    for chart in page_of(tallied(decisions, outcomes)).locator("#trends figure").all():
        assert "Went live: 15 Nov 2023 12:16" in chart.inner_text()
        assert "Models swapped: 15 Nov 2023 12:33" in chart.inner_text()


def test_odd_keys_look_different_and_stay_text(page_of):
    keys = ["x" * 200 + "a" + "y" * 200, "x" * 200 + "b" + "y" * 200, " ", "a\xa0b", "a b", HOSTILE]
    tally = tallied([decision(key=key) for key in keys])
    tally.letters.add([letter("events", 9, HOSTILE, reason=HOSTILE)], [NOON])
    page = page_of(tally)
    links = page.locator("#keys tbody a")
    assert len({text.strip() for text in links.all_inner_texts()} - {""}) == len(keys)
    assert "xa0" not in page.inner_text("#keys")
    assert not page.locator("img").count()
    assert_whole(page)


def test_a_keys_page_is_not_green_while_all_keys_have_gone_bad(page_of):
    rows = steady_rows(5000) + [(key, "0", "block", "block") for key in "abc" * 300]
    page = page_of(tallied(*messages(rows, step=4000)), "a")
    assert "All keys: false-positive rate rose" in page.inner_text("#verdict")
    assert not page.locator("#verdict.good").count()


def test_with_a_ceiling_the_go_live_page_names_it_and_gives_the_present_cost(page_of):
    decisions, outcomes = messages([("a", "0", "block", "block", "allow")] * 200)
    page = page_of(
        tallied(decisions, [replace(one, proposed_baseline_cost=0.0) for one in outcomes])
    )
    text = page.inner_text("#go-live")
    assert "the same as the baseline under the same limits: 0 against 0" in text
    assert "200, with no limits; the learner's is 200 less" in text
    assert "unlimited baseline 100.0%" in page.inner_text("#figures")
