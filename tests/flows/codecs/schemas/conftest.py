import uuid

import pytest

from flows.codecs.schemas import document_reader
from flows.settings.registry import RegistrySettings
from tests.support.mock_registry import MockRegistry


@pytest.fixture
def subject():
    return uuid.uuid4().hex


@pytest.fixture(scope="session")
def reader(registry):
    return lambda format: document_reader(format, RegistrySettings(url=registry.url, timeout="30s"))


@pytest.fixture
def mock():
    with MockRegistry() as running:
        yield running
