import pytest

from tests.support.models import WIDTH, examples, saved, trained


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Of the features f0 to f5."""
    names = [f"f{number}" for number in range(WIDTH)]
    return saved(tmp_path_factory.mktemp("models"), a=trained(*examples(), names=names))
