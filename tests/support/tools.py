"""Programs that some tests need. Without one they skip, but in CI they fail."""

import shutil

import pytest


def unavailable(reason):
    """Skips the test, which `tests.support.skips` makes a failure in CI."""
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"needs {names[0]}")
