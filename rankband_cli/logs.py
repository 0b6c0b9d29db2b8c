"""A server's log: lines for people, or one JSON object a line."""

import json
import logging
import os
from datetime import UTC, datetime

from rankband.errors import InvalidArgument


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{
                name: getattr(record, name)
                for name in ("work", "status", "node")
                if hasattr(record, name)
            },
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def set_up_logging(level: int) -> None:
    formatters = {
        "text": logging.Formatter("%(asctime)s %(levelname)s %(message)s"),
        "json": _JsonFormatter(),
    }
    if (kind := os.environ.get("RANKBAND_LOG_FORMAT") or "text") not in formatters:
        raise InvalidArgument("RANKBAND_LOG_FORMAT must be text or json")
    handler = logging.StreamHandler()
    handler.setFormatter(formatters[kind])
    logging.basicConfig(level=level, handlers=[handler])
    # Installing a program is always worth a line.
    logging.getLogger("rankband_cli.local.programs").setLevel(logging.INFO)
