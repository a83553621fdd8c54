"""The options that the commands have alike."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TextIO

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
