"""A proxy before one real broker, for answers that only a cluster or its ACLs would give."""

import math
import socket
import struct
import threading
from contextlib import suppress

from kafka.protocol import admin, consumer, metadata, producer
from kafka.protocol.api_key import ApiKey
from msgspec.structs import replace

_PREFIX = struct.Struct(">ihhi")
"""A request's length, API, version and correlation id."""
_WITH_ADDRESSES = ("Metadata", "FindCoordinator", "DescribeCluster")


class KafkaProxy:
    """Clients that are given `.kafka` reach the broker only through it. APIs go by name."""

    def __init__(self, kafka):
        host, port = kafka.bootstrap_servers.split(":")
        self._broker = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        own = self._listener.getsockname()[1]
        self._addresses = [host.encode() + struct.pack(">i", each) for each in (int(port), own)]
        self.kafka = replace(kafka, bootstrap_servers=f"127.0.0.1:{own}")
        self.produced = []
        """Every Produce request, decoded."""
        self._rules, self._sockets, self._lock = [], [self._listener], threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def edit(self, api, change, times=math.inf):
        """`change` alters the decoded answer in place."""

        def edited(request):
            answer = _decoded(f"{api}Response", request, request.forward())
            change(answer)
            return _encoded(answer, request)

        self._rules.append([api, times, edited])

    def fail(self, api, error, times=1):
        """Answer with this error. What a refused Produce request holds is not written."""
        if api == "Produce":
            self._rules.append([api, times, lambda request: _refusal(request, error)])
        else:
            self.edit(api, lambda answer: _set_error(answer, error), times)

    def hang_up(self, api, times=1):
        """The broker does what was asked, but its answer is lost with the connection."""

        def lost(request):
            request.forward()
            raise ConnectionError

        self._rules.append([api, times, lost])

    def hide_configs(self, *names):
        """Without names, all of them, as the broker does without the permission."""

        def hide(answer):
            for result in answer.results:
                result.configs = [e for e in result.configs if names and e.name not in names]

        self.edit("DescribeConfigs", hide)

    def heal(self):
        self._rules = []

    @property
    def pending(self):
        """The APIs whose counted faults have not all happened."""
        return [api for api, times, _ in self._rules if 0 < times < math.inf]

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._sockets.append(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._broker) as broker:
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                client.sendall(self._answer(_Request(_frame(client), broker)))

    def _answer(self, request):
        if request.api == "Produce":
            self.produced.append(_decoded("ProduceRequest", request, request.frame))
        with self._lock:
            rule = next((e for e in self._rules if e[0] == request.api and e[1]), None)
            if rule:
                rule[1] -= 1
        answer = rule[2](request) if rule else request.forward()
        return answer.replace(*self._addresses) if request.api in _WITH_ADDRESSES else answer


class _Request:
    def __init__(self, frame, broker):
        _, key, self.version, self.number = _PREFIX.unpack_from(frame)
        self.api, self.frame, self._broker = ApiKey(key).name, frame, broker

    def forward(self):
        self._broker.sendall(self.frame)
        return _frame(self._broker)


def _frame(connection):
    length = _receive(connection, 4)
    return length + _receive(connection, int.from_bytes(length))


def _receive(connection, count):
    if len(received := connection.recv(count, socket.MSG_WAITALL)) < count:
        raise ConnectionError
    return received


def _decoded(name, request, frame):
    module = next(each for each in (producer, consumer, metadata, admin) if hasattr(each, name))
    return getattr(module, name).decode(frame, request.version, header=True, framed=True)


def _encoded(answer, request):
    answer.with_header(request.number)
    return answer.encode(header=True, framed=True)


def _refusal(request, error):
    answer = producer.ProduceResponse(version=request.version, responses=[])
    for topic in _decoded("ProduceRequest", request, request.frame).topic_data:
        refused = [
            answer.TopicProduceResponse.PartitionProduceResponse(
                index=each.index, error_code=error.errno, base_offset=-1
            )
            for each in topic.partition_data
        ]
        answer.responses += [
            answer.TopicProduceResponse(name=topic.name, partition_responses=refused)
        ]
    return _encoded(answer, request)


def _set_error(answer, error):
    """On each partition, or else where this API has its errors."""
    name = answer.name.removesuffix("Response")
    if name == "OffsetFetch":
        parts = answer.groups or [answer]
    elif name == "FindCoordinator":
        parts = answer.coordinators or [answer]
    elif name in ("Metadata", "CreateTopics"):
        parts = answer.topics
    else:
        topics = answer.responses if name == "Fetch" else answer.topics
        parts = [partition for topic in topics for partition in topic.partitions]
    for part in parts:
        part.error_code = error.errno
