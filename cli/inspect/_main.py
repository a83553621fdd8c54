"""occlum-inspect: shows a program as the verifier sees it."""

import argparse
import sys
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from occlum_verify.cli._workers import run_job
from occlum_verify.common import command, ending
from occlum_verify.common.errors import Failed

if TYPE_CHECKING:
    from occlum_verify.reports import Style

NAME = "occlum-inspect"

_EPILOG = """\
examples:
  occlum-inspect app.signed
  occlum-inspect app.elf --function main
  occlum-inspect app.elf --cfg main | dot -Tsvg > main.svg
  occlum-inspect app.elf --html report.html

exit status:
  0  shown, whatever the verdict: use occlum-verify to decide
  2  could not run: an unreadable file, an unknown function, or an internal error"""


def main(argv: Sequence[str] | None = None) -> int:
    return ending.guarded(NAME, lambda: _run(build_parser().parse_args(argv)))


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser(
        NAME,
        "%(prog)s FILE [--function NAME | --cfg NAME | --html OUT]",
        "Show a program's layout, profile, signature and guards, or what is known of its code.",
        _EPILOG,
    )
    parser.add_argument("file", metavar="FILE", help="a program, or - for stdin")
    view = parser.add_mutually_exclusive_group()
    view.add_argument(
        "--function",
        metavar="NAME",
        help="list a function with what is known at each access; NAME may be an address, as 0x1040",
    )
    view.add_argument("--cfg", metavar="NAME", help="print a function's control-flow graph as DOT")
    view.add_argument("--html", metavar="OUT", help="write a self-contained page, or - for stdout")
    command.add_colour_option(parser)
    return parser


def _run(args: argparse.Namespace) -> int:
    from occlum_verify import reports
    from occlum_verify.cli import _files

    if args.html not in (None, "-") and _files.same_file(args.html, args.file):
        raise Failed(f"--html would overwrite {args.file}")
    write = _files.write_stdout if args.html in (None, "-") else _files.clear_for_writing(args.html)
    style = reports.Style(colour=command.wants_colour(args.color, sys.stdout))
    try:
        text = run_job(lambda: _show(args, _files.read_input(args.file), style))
    except Failed as error:
        raise Failed(f"{args.file}: {error}") from None
    write(text)
    return 0


def _show(args: argparse.Namespace, data: bytes, style: "Style") -> str:
    from occlum_verify import explain, reports
    from occlum_verify.cli.inspect import _views
    from occlum_verify.verifier.stages import check
    from occlum_verify.verifier.verdict import report_of

    outcome = check(data)
    report = report_of(data, outcome)
    if args.html is not None:
        result = reports.Result(path=args.file, report=report)
        return reports.render_html(result, explain.survey(data, report, outcome))
    if args.cfg is not None:
        views = [_views.dot(each) for each in explain.graphs(data, report, outcome, args.cfg)]
    elif args.function is not None:
        listings = explain.listings(data, report, outcome, args.function)
        views = [_views.listing(each, style) for each in listings]
    else:
        views = [_views.overview(args.file, report, explain.overview(data, report, outcome), style)]
        if outcome.layout is not None and outcome.layout.policy.vault:
            views = [chain(*views, _views.vault(explain.vault_functions(data, outcome), style))]
    return "\n".join("".join(f"{line}\n" for line in view) for view in views)


if __name__ == "__main__":
    sys.exit(main())
