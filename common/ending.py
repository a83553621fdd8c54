"""How every command ends. Each call of occlum-cc imports this, so it stays light."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from occlum_verify.common import streams
from occlum_verify.common.errors import describe_error
from occlum_verify.common.escape import printable
from occlum_verify.common.stopping import STOPS, Stopped, stoppable


def complain(name: str, message: str) -> None:
    print(f"{name}: error: {printable(message)}", file=sys.stderr)


def guarded(name: str, command: Callable[[], int], *, failure: int = 2) -> int:
    """Runs a command so that no exception becomes a traceback, or Python's own exit status 1.

    Output that could not be written gives `failure`, whatever the command returned.
    """
    streams.prepare()
    try:
        with stoppable(*STOPS):
            return _status(name, command, failure)
    except Stopped as stop:
        return _end_by(stop.number)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _status(name: str, command: Callable[[], int], failure: int) -> int:
    try:
        try:
            status = command()
        except SystemExit:  # argparse has printed help, the version or an error
            streams.flush()
            raise
        streams.flush()
        return status
    except BrokenPipeError:  # the reader has seen enough
        pass
    except Exception as error:
        with suppress(OSError):
            complain(name, _cause(error))
    streams.abandon_broken()
    return failure


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return describe_error(error)
    return (f"{error.filename}: " if error.filename else "") + f"{error.strerror or error}"


def _end_by(number: int) -> int:
    """With no flush, which a reader that has stopped too would block for ever."""
    if number != signal.SIGINT:  # whose status has always been 130
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container cannot signal itself
