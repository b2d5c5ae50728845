import pytest

from tests.flows.job.conftest import deploy
from tests.support.jobs import Deployment

__all__ = ["deploy"]


@pytest.fixture(scope="module")
def job(kafka, apache_kafka, tmp_path_factory):
    """Running on three partitions, for events with one score. It blocks what it cannot read."""
    folder = tmp_path_factory.mktemp("client")
    with Deployment(kafka, folder, 3, models_precomputed=1, decisions_fallback="block") as job:
        job.started()
        yield job
