"""A pytest plugin: in CI a skip is a failure, but for want of the real data, which is announced."""

import os

import pytest

from tests.support.real_data import ABSENT


def _judged(report):
    unexpected = report.skipped and not hasattr(report, "wasxfail") and not _lacks_data(report)
    if unexpected and os.environ.get("CI", "").lower() == "true":
        report.outcome, report.longrepr = "failed", f"CI allows no skip. {report.longrepr[2]}"
    return report


def _lacks_data(report):
    return report.longrepr[2].endswith(ABSENT)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _judged((yield))


def pytest_terminal_summary(terminalreporter):
    if left_out := list(filter(_lacks_data, terminalreporter.stats.get("skipped", ()))):
        title = f"NOT TESTED: {len(left_out)} test(s) on real data"
        terminalreporter.write_sep("!", title, red=True, bold=True)
        for report in left_out:
            terminalreporter.write_line(report.nodeid)
        terminalreporter.write_line(f"Each {ABSENT}.")
