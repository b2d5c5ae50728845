from contextlib import ExitStack

import pytest

from tests.support.jobs import Deployment


@pytest.fixture
def deploy(kafka, apache_kafka, tmp_path):
    """Makes deployments on Apache Kafka, and ends their processes after the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(
            Deployment(kafka, tmp_path, *arguments, **settings)
        )
