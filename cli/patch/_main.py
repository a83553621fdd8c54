"""occlum-patch: the options. What they do is in _actions."""

import argparse
import sys
from collections.abc import Sequence

from occlum_verify.common import command, ending

NAME = "occlum-patch"

_EPILOG = """\
examples:
  occlum-load --trust release.pub --patches patches server.signed &
  occlum-patch apply patches fix.signed
  occlum-patch list patches
  occlum-patch revert patches fix.signed

exit status: 0 done, 1 refused, 2 could not do it"""


def main(argv: Sequence[str] | None = None) -> int:
    return ending.guarded(NAME, lambda: _run(argv))


def build_parser() -> argparse.ArgumentParser:
    description = "Patch the programs that run under occlum-load --patches DIR."
    parser = command.new_parser(NAME, "%(prog)s COMMAND DIR ...", description, _EPILOG)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog=NAME)
    for name, summary, file in (
        ("apply", "put a patch in DIR, and wait until every process has it", "a signed patch"),
        ("revert", "take a patch out, and wait until no process has it", "its name in DIR"),
        ("list", "say what the processes have made of each patch", ""),
    ):
        each = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        each.add_argument("folder", metavar="DIR")
        if file:
            each.add_argument("file", metavar="FILE", help=file)
            each.add_argument(
                "--timeout", type=_seconds, default=30, metavar="SECONDS", help="default: 30"
            )
    return parser


def _seconds(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and len(text) <= 9):
        raise argparse.ArgumentTypeError(f"expected a number of seconds, not {text!r}")
    return float(text)


def _run(argv: Sequence[str] | None) -> int:
    args = build_parser().parse_args(argv)

    from occlum_verify.cli.patch import _actions

    try:
        if args.command == "list":
            _actions.show(args.folder)
        else:
            action = _actions.apply if args.command == "apply" else _actions.revert
            action(args.folder, args.file, args.timeout)
    except _actions.Refused as error:
        ending.complain(NAME, str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
