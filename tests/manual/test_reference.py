"""The reference pages say what the code does."""

import json
import re

import msgspec
import numpy as np
import pytest

from flows.codecs.decoding import Decoder
from flows.messages import DeadLetter, Decision, Outcome
from flows.settings.loading import SECTIONS
from learners.registry import LEARNERS, option_names
from tests.manual import python_reference, reference
from tests.manual.pages import DOCS, blocks, section
from tests.support.engine import setup_from
from tests.support.models import examples, saved, trained


@pytest.mark.parametrize("writer", [reference, python_reference], ids=["commands", "python"])
def test_the_written_pages_are_up_to_date(writer):
    advice = "run: python -m tests.manual.reference"
    assert writer.PAGE.read_text() == writer.reference(), advice


def documented_settings(name):
    """By setting, the cell that gives its default. A row may name several."""
    rows = re.findall(r"(?m)^\| (`[^|]*) \|([^|]*)\|", section("settings.md", name))
    return {key: default for keys, default in rows for key in re.findall(r"`(\w+)`", keys)}


@pytest.mark.parametrize("name", SECTIONS)
def test_the_page_of_settings_has_each_with_its_default_and_no_other(name):
    documented = documented_settings(name)
    assert documented.keys() == set(SECTIONS[name].__struct_fields__)
    for key, default in msgspec.structs.asdict(SECTIONS[name]()).items():
        if isinstance(default, bool | str):
            assert f"`{json.dumps(default).strip(chr(34))}`" in documented[key], key
        elif isinstance(default, int | float):
            assert float(documented[key].replace(",", "")) == default, key


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_and_option_is_documented(learner):
    text = (DOCS / "learners.md").read_text() + (DOCS / "bandits.md").read_text()
    assert not [name for name in (learner, *option_names(learner)) if f"`{name}`" not in text]


def examples_under(heading):
    return blocks(section("messages.md", heading), "json")[0].text.encode().splitlines()


def test_the_job_reads_the_examples_of_events_and_labels(tmp_path):
    features, labels = examples()
    saved(tmp_path, a=trained(features[:, :3], labels, names=["entropy", "pages", "size"]))
    decoder = Decoder(setup_from(models={"path": str(tmp_path)}, feedback={"kind": "bandit"}))
    binary = (
        bytes.fromhex("bf010f00") + b'{"id":"file-5"}' + bytes.fromhex("9a99993e000040410000f040")
    )
    events, rejections = decoder.events([*examples_under("Event"), binary], lambda row: 0)
    np.testing.assert_allclose(events.features[[1, 2, 4]], [[0.3, 12, 7.5]] * 3)
    assert not rejections
    assert not decoder.labels(examples_under("Label"), lambda row: 0)[1]


@pytest.mark.parametrize(
    ("heading", "kind"), [("Decision", Decision), ("Outcome", Outcome), ("Dead letter", DeadLetter)]
)
def test_the_examples_of_output_have_the_real_fields(heading, kind):
    (example,) = examples_under(heading)
    written = msgspec.json.encode(msgspec.json.decode(example, type=kind))
    assert json.loads(written) == json.loads(example)
