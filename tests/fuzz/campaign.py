"""Runs a target's cases in a child process, so that a crash or a hang is a finding too."""

import faulthandler
import logging
import multiprocessing
import resource
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.fuzz.target import FAILED, Verdict, build_target, judge, write_case

_MOST_RESERVED = 4 << 30
_MOST_GROWTH = 512 << 20
# A busy virtual machine can take seconds to hand out that much, which is no hang.
_HANG_SECONDS = 15


class Worker:
    """A child process that judges the cases of one target."""

    def __init__(self, name, folder):
        # A spawned process would inherit our peak of memory, which could hide its own.
        context = multiprocessing.get_context("forkserver")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(name, folder, other_end))
        self._process.start()
        other_end.close()
        self._pipe.recv()

    def judge(self, seed, folder):
        self._pipe.send((seed, folder))
        try:
            if self._pipe.poll(_HANG_SECONDS):
                return self._pipe.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode
            return Verdict(FAILED, f"a crash ({signal.Signals(-code).name if code < 0 else code})")
        return Verdict(FAILED, "a hang")

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


def campaign(name, seeds, seconds, kept):
    """Counts the outcomes. Prints the first failure of each cause, and keeps its input."""
    outcomes, causes, seeds, spent = Counter(), set(), iter(seeds), 0.0
    seed = next(seeds, None)
    while seed is not None and spent < seconds:
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(Worker(name, Path(scratch))) as worker,
        ):
            case, healthy = Path(scratch, "case"), True
            while healthy and seed is not None and spent < seconds:
                start = time.monotonic()
                verdict = worker.judge(seed, case)
                spent += time.monotonic() - start
                outcomes[verdict.outcome] += 1
                if verdict.outcome == FAILED and verdict.cause not in causes:
                    causes.add(verdict.cause)
                    _report(name, seed, verdict, case, kept)
                # Only an exception, which has a traceback, leaves the process fit to go on.
                healthy = verdict.outcome != FAILED or bool(verdict.details)
                shutil.rmtree(case)
                seed = next(seeds, None)
    return outcomes


def _report(name, seed, verdict, case, kept):
    folder = shutil.copytree(case, kept / f"{name}-{seed}", dirs_exist_ok=True)
    print(f"{name}, seed {seed}: {verdict.cause}\n{verdict.details}  Its input is in {folder}")
    print(f"  Repeat it with: python -m tests.fuzz --seed {seed} --cases 1 {name}\n", flush=True)


def _serve(name, folder, pipe):
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore")
    # A killed process leaves its temporary files where the campaign removes them.
    tempfile.tempdir = str(folder)
    target = build_target(name, folder)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_RESERVED,) * 2)
    pipe.send("ready")
    while True:
        seed, case = pipe.recv()
        write_case(target, seed, case)
        before = _peak_bytes()
        verdict = judge(target, case)
        grew = _peak_bytes() - before > _MOST_GROWTH
        pipe.send(Verdict(FAILED, "a huge allocation") if grew else verdict)


def _peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
