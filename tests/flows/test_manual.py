"""The docs' examples and links, and the packages' boundaries."""

import json
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from flows.codecs.decoding import Decoder
from flows.messages import DeadLetter, Decision, Outcome
from tests.support.engine import setup_from
from tests.support.models import examples, saved, trained

ROOT = Path(__file__).parents[2]


def examples_under(heading):
    section = (ROOT / "docs" / "messages.md").read_text().split(f"\n## {heading}\n")[1]
    return re.search(r"```json\n(.*?)\n```", section, re.DOTALL)[1].encode().splitlines()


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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


@pytest.mark.parametrize(
    ("package", "others"),
    [("learners", "flows|producers|kafka|bytewax"), ("producers", "flows|learners")],
)
def test_packages_keep_to_themselves(package, others):
    sources = (ROOT / package).rglob("*.py")
    assert not [
        one for one in sources if re.search(rf"(from|import) ({others})\b", one.read_text())
    ]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "flows", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "lightgbm", "pyarrow", "bytewax", "kafka", "matplotlib"}
