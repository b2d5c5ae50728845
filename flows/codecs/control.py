"""Control records as MessagePack: a version, then the record. Only the job reads them."""

import msgspec

from learners.sharing.rounds import Report

_VERSION = 1
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, Report]).decode


def encode_report(report: Report) -> bytes:
    return _encode((_VERSION, report))


def decode_report(value: bytes | None) -> Report | None:
    """None for anything else."""
    try:
        version, report = _decode(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return report if version == _VERSION else None
