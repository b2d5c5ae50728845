"""Log lines on standard error, as text or as one JSON object each."""

import json
import logging
from typing import Literal

from flows.text import printable
from producers.messages.times import iso_time

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def use_log_format(name: Literal["text", "json"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if name == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)


def _time(record: logging.LogRecord) -> str:
    return iso_time(int(record.created * 1000))


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # An id with a line break in it must not be able to forge a line.
        return f"{_time(record)} {record.levelname.lower()}: {printable(record.message)}"


class _Json(logging.Formatter):
    """What a call passes as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        line["message"] = record.getMessage()
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        extra = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        return json.dumps(extra | line, default=str)
