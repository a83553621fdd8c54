"""Takes each file to its result: a worker reads and verifies it, and this process signs it."""

import argparse
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from occlum_verify import verifier
from occlum_verify.cli._files import TooLarge, read_input
from occlum_verify.cli._workers import DISMISSAL, run_jobs
from occlum_verify.common.errors import Failed
from occlum_verify.common.stopping import STOPS, stoppable
from occlum_verify.reports import Result
from occlum_verify.verifier.report import Finding, Report

if TYPE_CHECKING:
    from occlum_verify.cli.verify._remote import Remote
    from occlum_verify.cli.verify._sign_actions import Signing

# A result as plain data, its notes and error, the very bytes that it is about, and a service's
# signature.
_Answer = tuple[dict[str, Any] | None, tuple[str, ...], str | None, bytes | None, bytes | None]

_MOST_WORKERS = 256  # each takes three of the usual 1,024 file descriptors
_SIGNING_OPTIONS = (
    "key",
    "public_key",
    "output",
    "detached",
    "attest",
    "attach",
    "check_signature",
    "trust",
    "signature",
)


def check_all(args: argparse.Namespace, names: list[str]) -> list[Result]:
    """Raises `Failed` before any work if the options or the keys are unusable."""
    _refuse_conflicts(args)
    signing = _signing(args, names)
    remote = None if args.remote is None else _connect(args.remote)
    if args.cross_check:
        _require_angr()

    spare = 0
    by_signature = args.check_signature or args.attach is not None
    if by_signature:  # the loader takes a file of the largest size with a signature after it
        from occlum_verify.signing import BLOCK_SIZE

        spare = BLOCK_SIZE

    def job(number: int) -> _Answer:
        name, block = names[number], None
        try:
            data = read_input(name, spare)
        except TooLarge as error:
            finding = Finding(stage=0, rule="limit-exceeded", address=None, message=str(error))
            report = Report(profile=None, findings=(finding,))
            return Result(path=name, report=report).to_dict(), (), None, None, None
        if by_signature:
            return None, (), None, data, None
        if remote is None:
            result = _verify(args, name, data)
        else:
            sign = signing is not None and signing.revocation(data) is None
            result, block = _ask(remote, args, name, data, sign=sign)
        to_sign = None if signing is None or result.error is not None else data
        return result.to_dict(), result.notes, result.error, to_sign, block

    results = {}
    workers = min(args.jobs or len(os.sched_getaffinity(0)), _MOST_WORKERS)
    with closing(run_jobs(job, len(names), workers)) as answers:
        for number, answer in _progress(answers, len(names)):
            if isinstance(answer, Failed):
                results[number] = Result(path=names[number], error=str(answer))
            else:
                results[number] = _conclude(names[number], answer, signing, args)
    return [results[number] for number in range(len(names))]


def _refuse_conflicts(args: argparse.Namespace) -> None:
    others = {
        "--check-signature": args.check_signature,
        "--attach": args.attach is not None,
        "--remote": args.remote is not None,
        "--cross-check": args.cross_check,
    }
    given = [flag for flag, present in others.items() if present]
    if len(given) > 1:
        raise Failed(f"{given[0]} and {given[1]} cannot be used together")
    if args.vault_functions is not None and given and not args.cross_check:
        raise Failed(f"--vault-functions and {given[0]} cannot be used together")
    if args.remote is not None and args.key not in (None, "remote"):
        raise Failed("a local key signs only what was verified here; use `--sign remote`")
    if args.remote is not None and args.attest is not None:
        raise Failed("--attest and --remote cannot be used together")


def _signing(args: argparse.Namespace, names: list[str]) -> "Signing | None":
    if all(getattr(args, option) in (None, False) for option in _SIGNING_OPTIONS):
        return None
    from occlum_verify.cli.verify._sign_actions import Signing
    from occlum_verify.signing import SigningError

    try:
        if args.remote is not None:
            return Signing.for_remote(args, names)
        return Signing.from_args(args, names)
    except SigningError as error:
        raise Failed(str(error)) from None


def _require_angr() -> None:
    from occlum_verify.crosscheck import Unavailable, require_angr

    try:
        require_angr()
    except Unavailable as error:
        raise Failed(str(error)) from None


def _verify(args: argparse.Namespace, name: str, data: bytes) -> Result:
    if args.vault_functions is None:
        report = verifier.verify(
            data, require_profile=args.require_profile, require_policy=args.require_policy
        )
    else:
        report = _verify_with_vault_list(args, data)
    if not args.cross_check:
        return Result(path=name, report=report)
    from occlum_verify.crosscheck import second_opinion

    opinion = second_opinion(data, report)
    return Result(path=name, report=opinion.report, extra=opinion.fields, notes=(opinion.note,))


def _verify_with_vault_list(args: argparse.Namespace, data: bytes) -> Report:
    from occlum_verify.explain import with_vault_list
    from occlum_verify.verifier.stages import check
    from occlum_verify.verifier.verdict import report_of

    names = {name.strip() for each in args.vault_functions for name in each.split(",")}
    outcome = check(data, args.require_profile, args.require_policy)
    return with_vault_list(data, report_of(data, outcome), outcome, names - {""})


def _connect(url: str) -> "Remote":
    from occlum_verify.cli.verify._remote import Remote

    return Remote(url)


def _ask(
    remote: "Remote", args: argparse.Namespace, name: str, data: bytes, *, sign: bool
) -> tuple[Result, bytes | None]:
    from occlum_verify.cli.verify._remote import NotSigned
    from occlum_verify.signing import BLOCK_SIZE

    try:
        with stoppable(*STOPS, DISMISSAL):  # so that its job is cancelled
            report, signed = remote.check(
                data,
                require_profile=args.require_profile,
                require_policy=args.require_policy,
                sign=sign,
                name=name,
            )
    except NotSigned as refusal:
        return Result(path=name, report=refusal.report, error=str(refusal)), None
    return Result(path=name, report=report), None if signed is None else signed[-BLOCK_SIZE:]


def _conclude(
    name: str, answer: _Answer, signing: "Signing | None", args: argparse.Namespace
) -> Result:
    plain, notes, failure, data, block = answer
    result = Result(path=name) if plain is None else Result.from_dict(plain)
    result = replace(result, notes=notes, error=failure)
    if signing is None or data is None:
        return result
    from occlum_verify.signing import SigningError

    try:
        if result.report is None:
            outcome = signing.process(
                name, data, require_profile=args.require_profile, require_policy=args.require_policy
            )
        elif args.remote is not None:
            outcome = signing.finish_remote(name, data, result.report, block)
        else:
            outcome = signing.finish(name, data, result.report)
    except SigningError as error:
        return replace(result, error=str(error))
    extra, notes = {**result.extra, **outcome.fields}, (*notes, *outcome.notes)
    return Result(path=name, report=outcome.report, extra=extra, notes=notes)


def _progress(answers: Iterable[tuple[int, Any]], total: int) -> Iterable[tuple[int, Any]]:
    if total < 2 or not sys.stderr.isatty():
        return answers
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would be running when a worker is forked
    return tqdm(answers, total=total, unit="file", leave=False, desc="verifying")
