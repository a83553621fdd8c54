"""The log on standard error. A fault that lasts is told once a minute, not once a try."""

import errno
import logging
import os

_QUIET_SECONDS = 60
_REMEMBERED = 1000

log = logging.getLogger("occlum-serve")
LASTING = {"lasting": True}  # as `extra`, marks a message that may come many times a second


class _Unrepeated(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._told: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            # asyncio and uvicorn would print a traceback for each connection.
            record.msg, record.args = f"{os.strerror(error.errno)}: raise `ulimit -n`", None
            record.exc_info = None
        elif not hasattr(record, "lasting"):
            return True
        message = record.getMessage()
        if record.created - self._told.get(message, 0) < _QUIET_SECONDS:
            return False
        if len(self._told) >= _REMEMBERED:
            self._told.clear()
        self._told[message] = record.created
        return True


def trouble(where: str, error: Exception, *expected: type[Exception]) -> None:
    """Tell of an error that the caller will try again after. Only a surprise has a traceback."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    surprise = None if isinstance(error, (OSError, *expected)) else error
    cause = f"{type(error).__name__}: {text}"
    log.warning("%s: %r", where, cause, exc_info=surprise, extra=LASTING)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_Unrepeated())
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
        handlers=[handler],
    )
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
