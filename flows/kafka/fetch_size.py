"""How much a reader asks for at a time.

librdkafka decompresses a whole fetch at once, and 4 MB of zstd can hold gigabytes. So a reader
begins with small fetches, and takes larger ones only when it has measured the compression ratio.
"""

import msgspec

SMALLEST, LARGEST = 16 << 10, 4 << 20
_UNPACKED_BYTES = 32 << 20
"""What one fetch should unpack to, at most."""
_LIGHT_BYTES = 128 * SMALLEST
_STEP = 4
"""A smaller change is not worth a new connection."""


class _Received(msgspec.Struct):
    """From librdkafka's statistics: bytes off the network, and bytes of messages."""

    rx_bytes: int = 0
    rxmsg_bytes: int = 0


class FetchSize:
    """A client's fetch size, and the statistics that tell whether to change it."""

    def __init__(self, size: int = SMALLEST) -> None:
        self.bytes = size
        self._total = _Received()
        self._latest: tuple[int, int] | None = None

    def on_statistics(self, text: str) -> None:
        before, self._total = self._total, msgspec.json.decode(text, type=_Received)
        self._latest = (
            self._total.rx_bytes - before.rx_bytes,
            self._total.rxmsg_bytes - before.rxmsg_bytes,
        )

    @property
    def has_statistics(self) -> bool:
        return self._latest is not None

    @property
    def is_light(self) -> bool:
        """Whether so little came lately that the smallest fetches would have done."""
        return self._latest is not None and self._latest[0] < _LIGHT_BYTES

    def better(self, behind: bool) -> int | None:
        """The size to change to, if the latest statistics call for one."""
        (packed, unpacked), self._latest = self._latest or (0, 0), None
        fitting = min(max(SMALLEST, _UNPACKED_BYTES * packed // max(1, unpacked)), LARGEST)
        if not behind and packed < SMALLEST:
            # Traffic after an idle spell may compress differently.
            return SMALLEST if self.bytes > SMALLEST else None
        # Grow only after several fetches: the last may be counted but not yet decompressed.
        grows = behind and packed >= _STEP * self.bytes and fitting >= _STEP * self.bytes
        return fitting if grows or (packed and _STEP * fitting <= self.bytes) else None
