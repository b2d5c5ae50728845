"""Topic ids and leader epochs, through kafka-python, as librdkafka cannot ask for them."""

import uuid
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.admin import DescribeTopicPartitionsRequest
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from kafka.protocol.metadata import MetadataRequest

from producers.kafka.connection import open_admin
from producers.kafka.settings import KafkaSettings

_ASK_MILLISECONDS = 3000
_UNSUPPORTED = errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError
_BEYOND_HIGH_WATERMARK = -2
"""The protocol's replica id for a client that may see unreplicated offsets."""


class LogEnd(NamedTuple):
    """Where a leader's log ends, with the records that are not replicated yet."""

    leader_epoch: int
    offset: int


class Leaders:
    """Asks partition leaders, once per call. None means that the broker cannot tell."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._admin = open_admin(kafka)
        # The admin client has no call for leader epochs, nor a timeout for metadata.
        self._connections = self._admin._manager

    def topic_ids(self, topics: list[str]) -> dict[str, str]:
        try:
            found = self._connections.run(self._briefly, topics)
        except _UNSUPPORTED:
            found = self._connections.run(self._metadata, topics)
        return {
            one.name: str(one.topic_id)
            for one in found
            if one.topic_id not in (None, uuid.UUID(int=0))
        }

    def log_end(self, topic: str, partition: int, epoch: int | None = None) -> LogEnd | None:
        """With `epoch`, where the records of that leader epoch end."""
        try:
            found: LogEnd | None = self._connections.run(self._log_end, topic, partition, epoch)
        except _UNSUPPORTED:
            return None
        return found

    def close(self) -> None:
        self._admin.close()

    async def _briefly(self, topics: list[str]) -> Any:
        """With one partition each, as kafka-python takes milliseconds to decode a hundred."""
        described = []
        for topic in topics:
            named = [DescribeTopicPartitionsRequest.TopicRequest(name=topic)]
            request = DescribeTopicPartitionsRequest(
                topics=named, response_partition_limit=1, cursor=None
            )
            described += (await self._answer(self._send(request))).topics
        for one in described:
            _raise_for(one.error_code)
        return described

    async def _metadata(self, topics: list[str]) -> Any:
        named = [MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics]
        request = MetadataRequest(topics=named, allow_auto_topic_creation=False)
        described = (await self._answer(self._send(request))).topics
        for topic in described:
            _raise_for(topic.error_code)
        return described

    async def _log_end(self, topic: str, partition: int, epoch: int | None) -> LogEnd | None:
        (described,) = await self._metadata([topic])
        states = (one for one in described.partitions if one.partition_index == partition)
        # A broker may not know of a new partition yet.
        if not (state := next(states, None)) or state.leader_id < 0:
            raise errors.LeaderNotAvailableError(f"partition {partition} of {topic}")
        if state.leader_epoch < 0:
            return None
        wanted = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
            partition=partition,
            current_leader_epoch=state.leader_epoch,
            leader_epoch=state.leader_epoch if epoch is None else epoch,
        )
        request = OffsetForLeaderEpochRequest(
            replica_id=_BEYOND_HIGH_WATERMARK, topics=[(topic, [wanted])]
        )
        # A deposed leader may not know it yet. Its successor, an in-sync replica, does.
        asked = {node: self._send(request, node) for node in {state.leader_id, *state.isr_nodes}}
        answer = (await self._answer(asked.pop(state.leader_id))).topics[0].partitions[0]
        _raise_for(answer.error_code)
        for follower in asked.values():
            try:
                code = (await self._answer(follower)).topics[0].partitions[0].error_code
            except errors.KafkaError:
                continue
            if code == errors.FencedLeaderEpochError.errno:
                _raise_for(code)
        return LogEnd(state.leader_epoch, answer.end_offset) if answer.end_offset >= 0 else None

    def _send(self, request: Any, node: int | None = None) -> Any:
        try:
            return self._connections.send(request, node, _ASK_MILLISECONDS)
        except errors.UnknownBrokerIdError:
            # It was away when the brokers were listed, which is renewed only every five minutes.
            self._connections.cluster.request_update()
            raise

    async def _answer(self, sent: Any) -> Any:
        return await self._connections.wait_for(sent, _ASK_MILLISECONDS)


def _raise_for(code: int) -> None:
    if code:
        raise errors.for_code(code)()
