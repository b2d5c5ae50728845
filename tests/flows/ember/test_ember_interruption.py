import signal
import subprocess
import sys

import pytest

from producers.ember.tables import prepare
from tests.support.ember_records import lines, record, saved

# The real command, which gets the signal once the stream is written and the training table begun.
INTERRUPTED = """
import contextlib, itertools, os, sys
from flows.cli import app, ember

number, groups = int(sys.argv.pop(1)), itertools.count()

@contextlib.contextmanager
def progress_bar(title, total):
    yield lambda units: title == "Writing" and next(groups) and os.kill(os.getpid(), number)

ember.progress_bar = progress_bar
app.main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_the_old_tables_and_no_half(tmp_path, number):
    source, out = saved(tmp_path / "a.jsonl", lines(map(record, range(20)))), tmp_path / "out"
    tables = {saved(out / name, b"old") for name in ("train.parquet", "stream.parquet")}
    arguments = [str(number.value), "ember", "prepare", source, "--out", out]
    ended = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *arguments], capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in ended.stderr
    assert {path.read_bytes() for path in tables} == {b"old"}
    if number == signal.SIGKILL:
        assert {path.name[0] for path in set(out.iterdir()) - tables} == {"."}
        prepare([source], out)
    assert set(out.iterdir()) == tables
