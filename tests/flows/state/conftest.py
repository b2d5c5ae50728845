import shutil

import pytest

from tests.flows.state.archives import VERSIONS, unpacked


@pytest.fixture(scope="session", params=VERSIONS)
def pristine(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory.mktemp("archive"))


@pytest.fixture
def archive(pristine, tmp_path):
    """What a release left behind, free to be changed."""
    return shutil.copytree(pristine, tmp_path / "archive")
