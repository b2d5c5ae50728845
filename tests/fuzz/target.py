"""What the fuzzer asks of a parser, and how one case is judged."""

import pkgutil
import random
import traceback
from pathlib import Path
from typing import NamedTuple, Protocol

from flows.errors import JobError
from learners.errors import LearnerError
from producers.errors import InputError

TARGETS = {
    "messages": "tests.fuzz.messages:Messages",
    "models": "tests.fuzz.models:Models",
    "tables": "tests.fuzz.tables:Tables",
    "state": "tests.fuzz.state:State",
}
WORKED, REFUSED, FAILED = "worked", "refused", "failed"
_ROOT = str(Path(__file__).parents[2])
_LONGEST_ERROR = 2000


class Target(Protocol):
    """Built from a folder for what all its cases share, and compiles its kernels then."""

    def write(self, random: random.Random, folder: Path) -> None:
        """Put one damaged input into the folder."""

    def read(self, folder: Path) -> None:
        """Use it as the product would, leave it unchanged, and assert that the result is sound."""


class Verdict(NamedTuple):
    outcome: str
    cause: str = ""
    """The same for failures that are likely to be one bug."""
    details: str = ""


def build_target(name, folder):
    return pkgutil.resolve_name(TARGETS.get(name, name))(folder)


def write_case(target, seed, folder):
    folder.mkdir()
    target.write(random.Random(seed), folder)


def judge(target, folder):
    try:
        target.read(folder)
    except (InputError, JobError, LearnerError) as error:
        if len(str(error).splitlines()) == 1 and len(str(error)) <= _LONGEST_ERROR:
            return Verdict(REFUSED)
        return _failure(error, "an error that is not one short line")
    except Exception as error:
        return _failure(error, type(error).__name__)
    return Verdict(WORKED)


def _failure(error, what):
    frames = traceback.extract_tb(error.__traceback__)
    last = [
        one
        for one in frames
        if one.filename.startswith(_ROOT) and "site-packages" not in one.filename
    ][-1]
    place = f"{Path(last.filename).relative_to(_ROOT)}:{last.lineno}"
    return Verdict(FAILED, f"{what} at {place}", "".join(traceback.format_exception(error))[-3000:])
