from contextlib import closing

import pytest

from tests.support.kafka_proxy import KafkaProxy


@pytest.fixture
def proxy(apache_kafka, kafka):
    with closing(KafkaProxy(kafka)) as proxy:
        yield proxy
