"""occlum-inspect: shows a program as the verifier sees it."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from occlum_verify.cli._workers import run_job
from occlum_verify.common import command
from occlum_verify.common.errors import Failed
from occlum_verify.common.escape import printable

if TYPE_CHECKING:
    from occlum_verify.reports import Result, Style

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
    return command.guarded(NAME, lambda: _run(build_parser().parse_args(argv)))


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
    style = reports.Style(colour=command.wants_colour(args.color, sys.stdout))
    try:
        text = run_job(lambda: _show(args, _files.read_input(args.file), style))
    except Failed as error:
        raise Failed(f"{args.file}: {error}") from None
    _files.write_text("-" if args.html is None else args.html, text)
    return 0


def _show(args: argparse.Namespace, data: bytes, style: "Style") -> str:
    from occlum_verify.explain import overview, survey
    from occlum_verify.explain._findings import open_code
    from occlum_verify.explain._sections import Sections
    from occlum_verify.reports import Result, render_html
    from occlum_verify.verifier.stages import check
    from occlum_verify.verifier.verdict import report_of

    outcome = check(data)
    report = report_of(data, outcome)
    result = Result(path=args.file, report=report)
    if args.html is not None:
        return render_html(result, survey(data, report, outcome))
    name = args.function if args.cfg is None else args.cfg
    if name is None:
        return "".join(
            f"{line}\n" for line in _overview(result, overview(data, report, outcome), style)
        )

    from occlum_verify.cli.inspect import _listing  # and with it networkx, which is slow to import

    sections = Sections(data)
    code = open_code(sections, outcome)
    if code is None:
        raise Failed(f"there is no code to show: {report.findings[0].message}")
    views = [
        _listing.listing(code, sections, report, function, style)
        if args.cfg is None
        else _listing.dot(code, report, function)
        for function in _listing.find_functions(code, name)
    ]
    return "\n".join("".join(f"{line}\n" for line in view) for view in views)


def _overview(result: "Result", survey: dict[str, Any], style: "Style") -> Iterator[str]:
    from occlum_verify import reports

    report = result.report
    assert report is not None
    verdict = style.paint(reports.GREEN if report.approved else reports.RED, report.verdict)
    if survey["counts"] is None:
        verdict += f": {printable(report.findings[0].message)}"
    elif not report.approved:
        verdict += f": {reports.problem_count(report)} (occlum-verify explains them)"
    yield style.paint(reports.BOLD, printable(result.path))
    yield f"  {'verdict':13}{verdict}"
    for name, text in [("profile", report.profile or "none"), *reports.facts(survey)]:
        yield f"  {name:13}{printable(text)}"
    if survey["memory"]:
        yield style.paint(reports.BOLD, "layout")
    for part in survey["memory"]:
        span = f"{part['start']:#010x} to {part['end']:#010x}"
        size = reports.byte_size(part["end"] - part["start"])
        yield f"  {part['kind']:7}{span}  {part['flags']}  {size}"
    if survey["counts"]:
        yield style.paint(reports.BOLD, "reachable code")
        for name, number in survey["counts"].items():
            yield f"  {number:11,}  {reports.COUNT_TITLES.get(name, name)}"


if __name__ == "__main__":
    sys.exit(main())
