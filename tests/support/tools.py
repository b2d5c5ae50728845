"""Programs that some tests need. Without one they skip, but in CI they fail."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"needs {names[0]}")
