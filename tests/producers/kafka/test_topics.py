from contextlib import closing

import pytest

from producers.kafka.connection import open_admin
from producers.kafka.embedded import embedded_broker
from producers.kafka.topics import batch_bytes


@pytest.mark.usefixtures("apache_kafka")
def test_batches_fit_the_topic_with_the_lowest_limit(kafka, topics):
    with closing(open_admin(kafka)) as admin:
        small = {"configs": {"max.message.bytes": "200000"}}
        admin.create_topics({topics.events: small, topics.labels: {}}, wait_for_metadata=True)
    assert 190_000 < batch_bytes(kafka, [topics.events, topics.labels]) < 199_900
    assert 1_000_000 < batch_bytes(kafka, [topics.labels]) < 2**20
    # The broker answers for a missing topic as it does without the permission: with no configs.
    assert batch_bytes(kafka, [topics.labels, topics.outcomes]) == 65_536


def test_batches_are_modest_on_the_embedded_broker(topics):
    with embedded_broker() as embedded:
        assert batch_bytes(embedded, topics.names) == 65_536
