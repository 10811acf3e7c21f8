"""The log: one line for each record, readable or in JSON. A record's `fields` become `key=value` pairs or members."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

from aiohttp.http import HttpProcessingError

from proxy.runtime.settings import Settings

_BARE = re.compile(r"[\w./:,@+-]+", re.ASCII)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (f" {key}={_quoted(value)}" for key, value in getattr(record, "fields", {}).items())
        return super().formatMessage(record) + "".join(pairs)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | getattr(record, "fields", {}) | trace)


def start_logging(settings: Settings) -> None:
    """Send the log to standard error, in the format and at the level that the settings give."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Text("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("proxy").setLevel(settings.log_level.upper())
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """Return False for aiohttp's record of a request that is not HTTP, since the bytes it quotes may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _quoted(value: Any) -> str:
    if isinstance(value, dict):
        value = ",".join(f"{key}:{each}" for key, each in value.items())
    return str(value) if _BARE.fullmatch(str(value)) else json.dumps(value)
