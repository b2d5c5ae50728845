"""Baselines, fields, losses and sources in the messages that programs build."""

import json
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from producers.errors import InputError
from producers.messages.building import MessageBuilder
from producers.messages.formats import BINARY_PREFIX, EVENT_FIELDS

BUILD = MessageBuilder(1)
FORMS = {"binary": ([0.5, 2], None), "named": ({"a": 1}, None), "scores": (None, [0.5])}


def event(form="scores", **options):
    return BUILD.event("e", *FORMS[form], "k", None, None, **options).value


def top_level(value):
    if value.startswith(b"{"):
        return json.loads(value)
    *_, length = BINARY_PREFIX.unpack_from(value)
    end = BINARY_PREFIX.size + length
    assert np.frombuffer(value[end:], "<f4").tolist() == [0.5, 2]
    return json.loads(value[BINARY_PREFIX.size : end])


@pytest.mark.parametrize("options", [{}, {"fields": {}, "baseline": np.nan}, {"baseline": pd.NA}])
def test_events_without_the_additions_are_as_released_versions_wrote_them(options):
    assert [event(form, **options) for form in FORMS] == [
        b'\xbf\x01\x14\x00{"id":"e","key":"k"}\x00\x00\x00?\x00\x00\x00@',
        b'{"id":"e","key":"k","features":{"a":1}}',
        b'{"id":"e","key":"k","scores":[0.5]}',
    ]


@pytest.mark.parametrize("form", FORMS)
def test_fields_and_the_baseline_are_at_the_top_level(form):
    given = {"a": np.float32(1.5), "b": Decimal("12.50"), "c": np.int8(-3), "d": np.longdouble(2)}
    given |= {"e": pd.NA, "f": Decimal("sNaN"), "g": np.inf, 'h"é': "text"}
    sent = {"a": 1.5, "b": 12.5, "c": -3, "d": 2, "e": None, "f": None, "g": sys.float_info.max}
    expected = top_level(event(form)) | sent | {'h"é': "text", "baseline": "block"}
    assert top_level(event(form, baseline="block", fields=given)) == expected


def test_fields_may_be_a_row_of_a_frame():
    assert top_level(event(fields=pd.Series({"amount": 3.5})))["amount"] == 3.5


@pytest.mark.parametrize("given", [0, 0.0, False, np.int64(0), np.bool_(False), Decimal(0)])
def test_a_baseline_by_number_is_a_whole_number(given):
    assert b'"baseline":0,' in event(baseline=given)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        *(({"fields": {name: 1}}, f"itself has a field {name},") for name in sorted(EVENT_FIELDS)),
        ({"fields": {3: 1}}, "name must be text"),
        ({"fields": [("amount", 1)]}, "must be a mapping"),
        ({"fields": {"amount": object()}}, "unsupported"),
        *(({"baseline": bad}, "name or number") for bad in (0.5, -1, np.inf, ["block"])),
    ],
)
def test_refused_events(options, problem):
    with pytest.raises(InputError, match=f"event e: .*{problem}"):
        event(**options)


def test_a_binary_header_may_be_full_but_no_more():
    room = 0xFFFF - len('{"id":"e","key":"k","note":""}')
    assert len(top_level(event("binary", fields={"note": "x" * room}))["note"]) == room
    with pytest.raises(InputError, match="65,536 bytes, and the limit is 65,535"):
        event("binary", fields={"note": "x" * (room + 1)})


def test_a_labels_loss_and_source():
    start = b'{"id":"e","key":"k",'
    assert BUILD.label("e", 1, "k", None).value == start + b'"label":1}'
    assert BUILD.label("e", 1, "k", None, 0, np.nan).value == start + b'"label":1,"cost":0.0}'
    full = BUILD.label("e", 1, "k", None, Decimal("7.25"), "chargeback").value
    assert full == start + b'"label":1,"cost":7.25,"source":"chargeback"}'
    assert BUILD.retraction("e", "k", None).value == start + b'"retract":true}'
    assert BUILD.retraction("e", "k", None, "bank").value.endswith(b'true,"source":"bank"}')


@pytest.mark.parametrize("cost", [-1, np.nan, np.inf, 10**400, Decimal("NaN"), "5", True, [1]])
def test_refused_losses(cost):
    with pytest.raises(InputError, match="event e: a label's cost is its real loss"):
        BUILD.label("e", 1, "k", None, cost)


@pytest.mark.parametrize("source", [3, ["a"], "x" * 1025, "\ud800"])
def test_refused_sources(source):
    with pytest.raises(InputError, match="event e: "):
        BUILD.retraction("e", "k", None, source)
