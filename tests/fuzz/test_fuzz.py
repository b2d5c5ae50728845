"""A few seeded cases of each target, and proof that the fuzzer notices each kind of failure."""

import os
import signal
from random import Random

import pytest

from flows.errors import JobError
from tests.fuzz.campaign import campaign
from tests.fuzz.target import FAILED, REFUSED, TARGETS, WORKED, build_target, judge, write_case

CASES = {"messages": 40, "models": 150, "tables": 150, "state": 12}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_works_or_is_refused_in_one_line(name, tmp_path):
    target, outcomes = build_target(name, tmp_path), set()
    for seed in range(CASES[name]):
        write_case(target, seed, tmp_path / str(seed))
        verdict = judge(target, tmp_path / str(seed))
        assert verdict.outcome != FAILED, f"seed {seed}: {verdict.cause}\n{verdict.details}"
        outcomes.add(verdict.outcome)
    assert outcomes == ({WORKED} if name == "messages" else {WORKED, REFUSED})


class Faulty:
    """A parser that goes wrong in another way for each number in its input."""

    def __init__(self, folder):
        pass

    def write(self, random, folder):
        (folder / "input").write_text(str(random.randrange(7)))

    def read(self, folder):
        match int((folder / "input").read_text()):
            case 1:
                raise JobError("one line")
            case 2:
                raise JobError("two\nlines")
            case 3:
                raise KeyError
            case 4:
                os.kill(os.getpid(), signal.SIGKILL)
            case 5:
                signal.pause()
            case 6:
                assert b"x" * (600 << 20)


@pytest.mark.slow
def test_each_kind_of_failure_is_reported_with_its_seed_and_its_input(tmp_path, capsys):
    seeds = {Random(seed).randrange(7): seed for seed in range(100)}
    name = "tests.fuzz.test_fuzz:Faulty"
    outcomes = campaign(name, [seeds[kind] for kind in range(7)], 600, tmp_path)
    assert outcomes == {WORKED: 1, REFUSED: 1, FAILED: 5}
    printed = capsys.readouterr().out
    causes = ("an error that is not one short line", "KeyError", "a crash", "a hang", "a huge")
    for kind, cause in enumerate(causes, 2):
        assert f"seed {seeds[kind]}: {cause}" in printed
        assert (tmp_path / f"{name}-{seeds[kind]}" / "input").read_text() == str(kind)
