"""What the commands do alike: their options, their errors, and how they end."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TextIO

from occlum_verify.common import streams
from occlum_verify.common.errors import describe_error
from occlum_verify.common.escape import printable
from occlum_verify.common.stopping import STOPS, Stopped, stoppable
from occlum_verify.common.version import VERSION


def new_parser(name: str, usage: str, description: str, epilog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        usage=usage,
        description=description,
        epilog=epilog,
        formatter_class=_formatter,
        allow_abbrev=False,  # a new flag must not break a script that shortened an old one
    )
    parser.add_argument("--version", action="version", version=f"{name} {VERSION}")
    return parser


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Left to find the width, argparse imports shutil and its compressors on every run."""
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    return argparse.RawDescriptionHelpFormatter(prog, width=(columns or 80) - 2)


def split_arguments(argv: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """What comes before the first "--", and what comes after it."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:split], arguments[split + 1 :]


def add_colour_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="default: on a terminal, unless NO_COLOR is set",
    )


def wants_colour(choice: str, stream: TextIO) -> bool:
    if choice != "auto":
        return choice == "always"
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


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
        _end_by(stop.number)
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


def _end_by(number: int) -> NoReturn:
    """With no flush, which a reader that has stopped too would block for ever."""
    if number != signal.SIGINT:  # whose status has always been 130
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container cannot signal itself
