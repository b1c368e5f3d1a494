"""Structured logs: one line per event on stderr, as `key=value` pairs or as JSON."""

import json
import logging
import sys
from datetime import datetime

from tiercron.core.redaction import redact

_logger = logging.getLogger("tiercron")
_logger.addHandler(logging.NullHandler())


def log(event: str, level: int = logging.INFO, /, **fields: object) -> None:
    """Log an event. Fields that are None are left out; `exc_info` adds a traceback."""
    if _logger.isEnabledFor(level):
        error = fields.pop("exc_info", None)
        pairs = {
            k: redact(v) if isinstance(v, str) else v for k, v in fields.items() if v is not None
        }
        _logger.log(
            level,
            _Line(event, pairs),
            exc_info=error if isinstance(error, BaseException) else None,
        )


class _Line:
    """A log message that reads well under a host program's formatter too."""

    def __init__(self, event: str, fields: dict[str, object]) -> None:
        self.event, self.fields = event, fields

    def __str__(self) -> str:
        return " ".join([self.event, *(f"{k}={_word(str(v))}" for k, v in self.fields.items())])


def _word(text: str) -> str:
    bare = text and text.isprintable() and " " not in text and '"' not in text
    return text if bare else json.dumps(text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat("T", "milliseconds")
        level = record.levelname.lower()
        line = record.msg
        if not isinstance(line, _Line):
            line = _Line(record.name, {"message": redact(record.getMessage())})
        trace = redact(self.formatException(record.exc_info)) if record.exc_info else None
        if self.as_json:
            entry = {"time": time, "level": level, "event": line.event, **line.fields}
            return json.dumps(entry | {"traceback": trace} if trace else entry, default=str)
        return f"{time} {level:<7} {line}" + (f"\n{trace}" if trace else "")


def log_to_stderr(level: int, *, as_json: bool = False) -> None:
    """Show our events from `level` up, and libraries' errors only: their chatter holds URLs."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    _logger.setLevel(level)
    # No line shows its caller, thread or process. The logging HOWTO names these switches.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
