"""occlum-serve: the command line. It imports the [serve] extra only to start a node."""

import argparse
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from occlum_verify.api._errors import SetupError
from occlum_verify.common import command, ending

NAME = "occlum-serve"
_EXTRA = "fastapi fastapi_offline huey prometheus_client python_multipart redis uvicorn"
_EPILOG = """\
Each option has a variable: --data-dir is OCCLUM_SERVE_DATA_DIR, and so on. OCCLUM_SERVE_TOKEN
presets a first token with both scopes. A SIZE is like 512M or 4G, and a TIME like 30s or 7d.
SIGHUP reloads --key, --trust and --tls-cert.

examples:
  occlum-serve --key release.key
  curl -H "Authorization: Bearer $TOKEN" --data-binary @app.elf http://127.0.0.1:8000/v1/verify
  occlum-serve worker --redis redis://queue.example --data-dir /srv/occlum
  occlum-serve token new nightly --scope verify"""


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected {least} to {most}, not {text!r}")
        return int(text)

    return parse


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}) ?(?:([KMGT])I?)?B?", text.upper())
    if match is None or not int(match[1]):
        raise argparse.ArgumentTypeError(f"expected a size such as 512M or 4G, not {text!r}")
    return min(int(match[1]) << 10 * " KMGT".index(match[2] or " "), 1 << 62)


def _size_or_none(text: str) -> int:
    return 0 if text == "0" else _size(text)


def _time(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhd]?)", text)
    if match is None or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a time such as 30s, 12h or 7d, not {text!r}")
    return min(float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1), 1e9)


def _directory(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _default_directory() -> str:
    return os.path.join(os.environ.get("XDG_DATA_HOME") or "~/.local/share", NAME)


# flag, metavar, parser, default, help
_Option = tuple[str, str, Callable[[str], Any], str | None, str]
_STORE: list[_Option] = [
    ("data-dir", "DIR", _directory, _default_directory(), "the store, shared by all nodes"),
]
_WORK: list[_Option] = [
    ("redis", "URL", str, None, "the queue that nodes share (default: an embedded one)"),
    (
        "workers",
        "N",
        _whole(0, 1024),
        None,
        "files verified at once (default: one a core, up to 8; none on an API node with --redis)",
    ),
    ("job-timeout", "TIME", _time, "5m", "limit on verifying one file"),
    ("job-memory", "SIZE", _size, "4G", "limit on a parser's address space"),
]
_API: list[_Option] = [
    ("host", "ADDRESS", str, "127.0.0.1", "where to listen"),
    ("port", "N", _whole(0, 65535), "8000", "0 takes a free one"),
    ("key", "KEY", str, None, "sign with PATH, env:NAME or cmd:COMMAND (default: only verify)"),
    ("public-key", "FILE", str, None, "the public half of a cmd: key"),
    ("trust", "FILE", str, None, "earlier keys to publish, and revocations to obey"),
    ("tls-cert", "FILE", str, None, "serve HTTPS with this PEM certificate chain"),
    ("tls-key", "FILE", str, None, "its private key, if that is in a file of its own"),
    ("max-upload", "SIZE", _size, "256M", "limit on the files of one request"),
    ("max-queue", "N", _whole(1, 10**6), "1000", "limit on the files queued or running"),
    ("rate-limit", "N", _whole(0, 10**8), "0", "requests a minute for each token; 0 for any"),
    ("max-storage", "SIZE", _size, "10G", "limit on uploads, results and jobs"),
    ("queue-quota", "N", _whole(0, 10**6), "0", "unfinished files of each token; 0 for any"),
    ("storage-quota", "SIZE", _size_or_none, "0", "stored uploads of each token; 0 for any"),
    ("keep", "TIME", _time, "7d", "how long those are kept after their last use"),
    ("client-timeout", "TIME", _time, "30s", "how long a client may stall"),
    ("answer-timeout", "TIME", _time, "10m", "how long /v1/verify and /v1/sign wait"),
]


def _add(parser: argparse.ArgumentParser, options: list[_Option]) -> None:
    for flag, metavar, parse, default, text in options:
        text += f" (default: {default.replace('%', '%%')})" if default else ""
        parser.add_argument(
            f"--{flag}", metavar=metavar, type=parse, default=argparse.SUPPRESS, help=text
        )


def _complete(given: argparse.Namespace, options: list[_Option]) -> None:
    """Fill in what the command line left out, from the environment or the defaults."""
    for option in _STORE + _WORK + _API:
        flag, _, parse, default, _ = option
        name = flag.replace("-", "_")
        if option not in options:
            if name in given:
                raise SetupError(f"`{NAME} {given.command}` takes no --{flag}")
        elif name not in given:
            variable = f"OCCLUM_SERVE_{name.upper()}"
            text = os.environ.get(variable) or default
            try:
                setattr(given, name, None if text is None else parse(text))
            except argparse.ArgumentTypeError as error:
                raise SetupError(f"{variable}: {error}") from None


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser(
        NAME,
        "%(prog)s [OPTION]...\n"
        "       %(prog)s worker [OPTION]...\n"
        "       %(prog)s token {new,list,quota,revoke} ...",
        "Verify and sign x86-64 ELF files over HTTP. With no option it serves loopback, with an\n"
        "embedded queue and its own workers, and shows a first token once.",
        _EPILOG,
    )
    _add(parser, _STORE + _API + _WORK)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", prog=NAME)

    def add_command(group: Any, name: str, text: str, options: list[_Option]) -> Any:
        added = group.add_parser(name, help=text, description=text, allow_abbrev=False)
        _add(added, options)
        return added

    add_command(commands, "worker", "verify queued files, with no key or token", _STORE + _WORK)
    token = add_command(commands, "token", "manage tokens; a change counts at once", _STORE)
    actions = token.add_subparsers(dest="action", required=True)
    new = add_command(actions, "new", "make a token and print it, this once", _STORE)
    new.add_argument("name", help="whose it is, for the audit log")
    new.add_argument(
        "--scope",
        action="append",
        choices=("verify", "sign"),
        help="what it may do; repeat for both (default: verify)",
    )
    add_command(actions, "list", "list the tokens", _STORE)
    quota = add_command(actions, "quota", "change a token's own quotas", _STORE)
    revoke = add_command(actions, "revoke", "revoke a token for good, and cancel its jobs", _STORE)
    for action in (quota, revoke):
        action.add_argument("id", help="as `token list` shows it")
    for flag, metavar, parse, _, text in _API:
        if flag.endswith("-quota"):
            text = text.replace("each", "this") + " (default: as the service has it)"
            for action in (new, quota):
                kind = flag.removesuffix("-quota")
                action.add_argument(f"--{flag}", dest=kind, metavar=metavar, type=parse, help=text)
    return parser


def _manage_tokens(options: argparse.Namespace) -> None:
    from occlum_verify.api._store.store import Store
    from occlum_verify.api._store.tokens import QUOTAS, Tokens

    if options.action != "new" and not (options.data_dir / "version").exists():
        raise SetupError(f"there is no store in {options.data_dir}; give --data-dir")
    tokens = Tokens(Store(options.data_dir))
    quotas = {kind: n for kind in QUOTAS if (n := getattr(options, kind, None)) is not None}
    if options.action == "new":
        token, secret = tokens.create(options.name, options.scope or ["verify"], **quotas)
        print(f"Token {token.id} in {options.data_dir}, shown only now:", file=sys.stderr)
        print(secret)
    elif options.action == "quota":
        if not quotas:
            raise SetupError("give --queue-quota or --storage-quota")
        token = tokens.set_quotas(options.id, **quotas)
        print(f"{token.id} ({token.name}){_own_quotas(token.quotas)}")
    elif options.action == "revoke":
        token = tokens.revoke(options.id)
        print(f"Revoked {token.id} ({token.name})")
    else:
        print(f"{'ID':16}  {'CREATED':10}  {'SCOPES':11}  {'STATE':7}  NAME")
        for token in tokens.all():
            day = datetime.fromtimestamp(token.created, UTC).date()
            state = "revoked" if token.revoked else "valid"
            name = token.name + _own_quotas(token.quotas)
            print(f"{token.id}  {day}  {','.join(token.scopes):11}  {state:7}  {name}")


def _own_quotas(quotas: dict[str, int]) -> str:
    return "".join(f"  [{kind} quota: {size or 'none'}]" for kind, size in sorted(quotas.items()))


def _run(argv: Sequence[str] | None) -> int:
    options = build_parser().parse_args(argv)
    from occlum_verify.signing import SigningError

    try:
        if options.command == "token":
            _complete(options, _STORE)
            _manage_tokens(options)
            return 0
        _complete(options, _STORE + _WORK + ([] if options.command else _API))
        if missing := [name for name in _EXTRA.split() if not importlib.util.find_spec(name)]:
            raise SetupError(
                f"the service needs the [serve] extra ({missing[0]} is missing): "
                "in occlum-verify's source directory, run pip install '.[serve]'"
            )
        from occlum_verify.api import _serve

        (_serve.work if options.command else _serve.serve)(options)
    except (SetupError, SigningError) as error:
        ending.complain(NAME, str(error))
        return 2
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return ending.guarded(NAME, lambda: _run(argv))


if __name__ == "__main__":
    sys.exit(main())
