import math
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows import text


@pytest.mark.parametrize(
    ("value", "currency", "shown"),
    [
        (5, None, "5"),
        (0.25, None, "0.25"),
        (0.2501, None, "0.250"),
        (99.96, None, "100"),
        (-1234567.8, None, "−1,234,568"),
        (0.0000123, None, "0.0000123"),
        (-0.0, None, "0"),
        (8.74e-256, None, "≈0"),
        (-1e-9, "$", "≈$0"),
        (1.2e18, None, "1.2×10¹⁸"),
        (-45.5, "$", "−$45.50"),
        (12.345678, "R$", "R$12.35"),
        (0.004567, "€", "€0.00457"),
        (41230.4, "EUR", "41,230 EUR"),
        (3, "\x1b", "\\x1b3"),
    ],
)
def test_amounts(value, currency, shown):
    assert text.amount(value, currency) == shown


@pytest.mark.parametrize(
    ("share", "shown"),
    [
        (0, "0.0%"),
        (1, "100.0%"),
        (0.2534, "25.3%"),
        (-0.048, "−4.8%"),
        (0.005, "0.50%"),
        (0.00052, "0.052%"),
        (8.74e-256, "<0.001%"),
        (-1e-9, "≈0%"),
        (0.99999, ">99.9%"),
        (24.64, "2,464.0%"),
    ],
)
def test_percents(share, shown):
    assert text.percent(share) == shown


_FORMATS = [text.amount, text.percent, text.count, text.span, text.day, text.moment]


@given(st.floats() | st.none())
def test_no_figure_has_an_exponent_or_runs_on(value):
    for shown in (show(value) for show in _FORMATS):
        assert not re.search(r"\de|nan|inf|-", shown)
        assert len(shown) <= 25
        assert shown == text.UNKNOWN or math.isfinite(value)


@given(st.floats(1e-6, 1e14), st.sampled_from([None, "$"]))
def test_an_amount_is_right_to_three_digits(value, currency):
    shown = text.amount(value, currency)
    assert float(re.sub("[$,]", "", shown)) == pytest.approx(value, rel=0.005)


def test_only_a_rise_gets_a_plus():
    figures = ["$0.50", "−$3", "0.0%", "≈0", "<0.001%", text.UNKNOWN]
    assert list(map(text.signed, figures)) == ["+$0.50", *figures[1:]]


def test_words_agree_with_the_count_that_is_shown():
    said = [text.counted(number, "false alarm") for number in (0, 1, 1.2, 2000)]
    assert said == ["0 false alarms", "1 false alarm", "1 false alarm", "2,000 false alarms"]
    assert text.counted(2, "row is", "rows are") == "2 rows are"


def test_times():
    assert text.moment(1_709_474_709_999) == "3 Mar 2024 14:05 UTC"
    assert text.moment(-1, seconds=True) == "31 Dec 1969 23:59:59 UTC"
    assert [text.day(-1e30), text.day(1e30)] == ["1 Jan 1", "31 Dec 9999"]
    assert [text.span(90_000), text.span(7 * 86_400_000)] == ["1.5 min", "7 d"]


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        ("Café 東京 7", "Café 東京 7"),
        ("", "⟨empty⟩"),
        (" ", "␣"),
        ("  a  b ", "␣␣a␣␣b␣"),
        ("a\xa0b", "a⍽b"),
        ("a\u200bb", "a⟨U+200B⟩b"),
        ("\u3164", "⟨U+3164⟩"),
        ("Cafe\u0301", "Cafe⟨U+0301⟩"),
        ("\u202eevil\x1b[2J\n", "⟨U+202E⟩evil⟨U+001B⟩[2J⟨U+000A⟩"),
        ("⟨empty⟩", "⟨U+27E8⟩empty⟩"),
    ],
)
def test_names(key, shown):
    assert text.name(key) == shown


_PIECES = [*" \xa0\t\u200b\u2003\ufe0f␣⍽ae\u0301éÅ\u212b\ud800", "⟨empty⟩", "⟨U+200B⟩", "x" * 60]


@given(st.sets(st.lists(st.sampled_from(_PIECES), max_size=4).map("".join), min_size=20))
def test_names_that_differ_look_different(keys):
    looks = {unicodedata.normalize("NFC", " ".join(text.name(key).split())) for key in keys}
    assert len(looks) == len(keys)
    assert all(look and look.isprintable() for look in looks)


def test_long_names_that_differ_only_in_the_middle_are_short_and_distinct():
    keys = [f"{'tenant/' * 20}{number}{'/eu' * 20}" for number in range(200)]
    assert len(set(map(text.name, keys))) == len(keys)
    assert max(len(text.name(key)) for key in keys) <= 48
    assert text.name(keys[0], None) == keys[0]


def test_a_sentence_keeps_its_spaces_and_loses_its_controls():
    assert text.printable("5\xa0km\x1b[2J\u202e") == "5\xa0km\\x1b[2J\\u202e"
