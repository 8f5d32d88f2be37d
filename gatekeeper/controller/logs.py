"""Logging as one JSON object a line, so that no text from a pod can pass for a line of its own."""

import json
import logging
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "taskName"}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def _matters(record: logging.LogRecord) -> bool:
    """Whether to log a record. False for uvloop's error about a request cancelled as its TLS handshake ends.

    A stop or any timeout may cancel a request at such a moment. uvloop then closes the socket, tries to send the
    handshake's last bytes on it, and calls the failure fatal.
    """
    error = record.exc_info[1] if record.exc_info else None
    was_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return not (was_closed and record.getMessage().startswith("Fatal error on SSL protocol"))


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    # Libraries stay at warning: at debug, the Kubernetes client logs Secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gatekeeper").setLevel(level.upper())
    logging.getLogger("asyncio").addFilter(_matters)
