"""occlum-verify: the options, and the order in which things happen."""

import argparse
import gc
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from occlum_verify.cli.verify import _sign_options
from occlum_verify.common import command, ending
from occlum_verify.common.errors import Failed, describe_error
from occlum_verify.disasm import policy

if TYPE_CHECKING:
    from occlum_verify.reports import Result

NAME = "occlum-verify"

_EPILOG = """\
examples:
  occlum-verify app.elf
  occlum-verify app.elf --sign release.key -o app.signed
  occlum-verify build/ --require-profile gs --report results.sarif
  occlum-verify --check-signature --trust release.pub app.signed
  occlum-verify --explain unproven-access

exit status:
  0  every file was approved
  1  a file was rejected, or its signature is not trusted
  2  could not run: no input, an unreadable file or key, output that could not be
     written, or an internal error"""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # imports and new shapes make many objects, and no garbage
        gc.set_threshold(100_000)
    status = ending.guarded(NAME, lambda: _run(argv))
    if argv is None:  # the process is about to end, and need not collect its garbage first
        gc.freeze()
    return status


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser(
        NAME,
        "%(prog)s [options] FILE...\n       %(prog)s --explain [RULE]",
        "Prove that x86-64 ELF programs obey the Occlum sandbox policy, and sign them.",
        _EPILOG,
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="a program, a directory to search, or - for stdin"
    )
    checking = parser.add_argument_group("checking")
    checking.add_argument(
        "--require-profile",
        choices=sorted(policy.PROFILES.values()),
        help="reject a file that was built for the other profile",
    )
    checking.add_argument(
        "--require-policy",
        type=int,
        choices=range(1, policy.VERSION + 1),
        default=1,
        help="reject a file that was built for an earlier version of the policy",
    )
    checking.add_argument(
        "--vault-functions",
        metavar="NAMES",
        action="append",
        help="reject a file that reaches the vault outside these functions, separated by commas",
    )
    checking.add_argument(
        "-j", "--jobs", type=_positive, metavar="N", help="files at once (default: one a CPU)"
    )
    checking.add_argument(
        "--cross-check",
        action="store_true",
        help="also let an independent analysis with angr veto an approval (slow)",
    )
    checking.add_argument(
        "--remote",
        metavar="URL",
        help="ask an occlum-serve, with the token in $OCCLUM_VERIFY_TOKEN;"
        " `--sign remote` has the service sign",
    )
    reporting = parser.add_argument_group("reporting")
    reporting.add_argument(
        "--format",
        choices=("text", "json", "sarif", "junit", "github"),
        help="default: text, or what the suffix of the --report file suggests",
    )
    reporting.add_argument(
        "--report",
        metavar="FILE",
        help="write the report to FILE, on failure too, and print the text report",
    )
    reporting.add_argument(
        "--all", action="store_true", help="show every finding in full, not one for each cause"
    )
    command.add_colour_option(reporting)
    reporting.add_argument(
        "--explain",
        nargs="?",
        const="",
        metavar="RULE",
        help="print a rule, why it exists, and examples; without RULE, list the rules",
    )
    _sign_options.add_options(parser)
    return parser


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return int(text)


def _run(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    options, files = command.split_arguments(argv)
    args = parser.parse_intermixed_args(options)
    args.files += files
    if args.report == "":  # as from a variable that is not set
        parser.error("--report was given an empty value")
    if args.explain is not None:
        if args.files:
            parser.error("--explain takes no FILE")
        from occlum_verify.reports import render_rule

        sys.stdout.write(render_rule(args.explain))
        return 0

    names = args.files
    try:
        from occlum_verify.cli import _files

        inputs = _files.find_inputs(names)
        names = inputs.names
    finally:  # also if a signal ends the search
        write_report = _claim_report(args, names)

    from occlum_verify import reports
    from occlum_verify.cli.verify import _check

    results = [reports.Result(path=path, error=error) for path, error in inputs.errors]
    try:
        if not args.files:
            raise Failed(f"no input: name a file, a directory or - (see {NAME} --help)")
        if inputs.names:
            results += _check.check_all(args, inputs.names)
    except Exception as error:
        results.append(reports.Result(path="", error=describe_error(error)))
    published = _publish(args, results, inputs.skipped, write_report)
    return reports.exit_status(results) if published else 2


def _claim_report(args: argparse.Namespace, names: list[str]) -> Callable[[str], None] | None:
    """Removes an earlier run's report, unless this run reads or writes that file otherwise."""
    from occlum_verify.cli._files import clear_for_writing, same_file

    if args.report in (None, "-"):
        return None
    options = ("key", "public_key", "output", "trust", "signature", "attach", "attest")
    values = [getattr(args, option, None) for option in options]
    if args.key is not None or args.attach is not None:
        from occlum_verify.cli.verify import _sign_actions

        values += [_sign_actions._output_path(args, name) for name in names]
        values += [_sign_actions._attestation_path(args, name) for name in names if args.attest]
    for other in [*names, *(each.removeprefix("file:") for each in values if type(each) is str)]:
        if same_file(args.report, other):
            raise Failed(f"--report would overwrite {other}")
    return clear_for_writing(args.report)


def _publish(
    args: argparse.Namespace,
    results: "list[Result]",
    skipped: int,
    write_report: Callable[[str], None] | None,
) -> bool:
    """False if the report file could not be written. One broken output does not cost the others."""
    from occlum_verify import reports
    from occlum_verify.cli._files import write_stdout

    errors = [reports.error_line(result) for result in results if result.error is not None]
    failures: list[str] = []
    if write_report is not None:
        try:
            write_report(reports.render(args.format or reports.format_of(args.report), results))
        except Failed as error:
            failures.append(str(error))
    if write_report is not None or args.format in (None, "text"):
        colour = command.wants_colour(args.color, sys.stdout)
        style = reports.Style(colour=colour, everything=args.all, quote_source=True)
        text = reports.render_text(results, style, skipped=skipped)
    else:
        text = reports.render(args.format, results)
    try:
        write_stdout(text)
    finally:
        for line in errors + failures:
            ending.complain(NAME, line)
    return not failures


if __name__ == "__main__":
    sys.exit(main())
