"""Log lines with fields: JSON for a collector, and `name=value` for a terminal."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from tilewalk_jobs.settings import Settings

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message"}
# Our own lines hold neither, but a library's error may quote a URL or a request.
_SECRETS = re.compile(r"\btw_[\w-]{43}|(?<=://)[^\s/@]*:[^\s/]*(?=@)")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            k: v for k, v in vars(record).items() if k not in _BUILT_IN and v not in (None, "")
        }
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        trace = [self.formatException(record.exc_info)] if record.exc_info else []
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            tail = {"traceback": trace[0]} if trace else {}
            line = json.dumps(head | fields | tail, default=str)
        else:
            pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
            line = "\n".join(
                [" ".join([time, record.levelname, record.getMessage(), *pairs]), *trace]
            )
        return _SECRETS.sub("***", line)


def configure_logging(settings: Settings) -> None:
    form = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("tilewalk_api", "tilewalk_jobs", "tilewalk_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
