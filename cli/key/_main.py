"""occlum-key: the options. What they do is in _actions."""

import argparse
import sys
from collections.abc import Sequence

from occlum_verify.common import command, ending

NAME = "occlum-key"

_EPILOG = """\
examples:
  occlum-key new release                         writes release.key and release.pub
  occlum-key add trust.txt release.pub
  occlum-key revoke trust.txt --key old.pub
  occlum-key revoke trust.txt --binary app.signed
  occlum-key show trust.txt

exit status: 0 done, 2 could not do it"""


def main(argv: Sequence[str] | None = None) -> int:
    return ending.guarded(NAME, lambda: _run(argv))


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser(
        NAME, "%(prog)s COMMAND ...", "Make signing keys, and keep trust stores.", _EPILOG
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog=NAME)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    new = add_command("new", "make an Ed25519 key pair, overwriting nothing")
    new.add_argument("name", metavar="NAME", help="write NAME.key (mode 0600) and NAME.pub")
    new.add_argument(
        "--encrypt",
        action="store_true",
        help="with $OCCLUM_KEY_PASSPHRASE, $OCCLUM_KEY_PASSPHRASE_FILE or a passphrase you type",
    )

    show = add_command("show", "describe a key, a trust store or a signature")
    show.add_argument("files", nargs="+", metavar="FILE", help="or a signed program")

    add = add_command("add", "trust public keys")
    add.add_argument("store", metavar="STORE", help="created if it does not exist")
    add.add_argument("keys", nargs="+", metavar="KEY", help="a PEM public key")
    add.add_argument("--comment", metavar="TEXT", help="default: the key file's name")

    revoke = add_command("revoke", "stop trusting keys, binaries, old verifiers or old policies")
    revoke.add_argument("store", metavar="STORE")
    revoke.add_argument(
        "--key",
        action="append",
        default=[],
        help="a PEM public key, or the ID (8 hex digits or more) of a key in the store",
    )
    revoke.add_argument(
        "--binary",
        action="append",
        default=[],
        metavar="FILE",
        help="a program, its detached signature, or its digest",
    )
    revoke.add_argument(
        "--below-revision",
        type=_number,
        metavar="N",
        help="refuse what a verifier revision lower than N approved",
    )
    revoke.add_argument(
        "--below-policy",
        type=_number,
        metavar="N",
        help="refuse programs of a policy lower than N; mpx has only policy 1",
    )
    revoke.add_argument("--comment", metavar="TEXT", help="why")
    return parser


def _number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise argparse.ArgumentTypeError(f"expected a number of at most 9 digits, not {text!r}")
    return int(text)


def _run(argv: Sequence[str] | None) -> int:
    args = build_parser().parse_args(argv)

    from occlum_verify.cli.key import _actions
    from occlum_verify.common.escape import printable
    from occlum_verify.signing import SigningError

    try:
        lines = _actions.COMMANDS[args.command](args)
    except SigningError as error:
        ending.complain(NAME, str(error))
        return 2
    for line in lines:
        print(printable(line))
    return 0


if __name__ == "__main__":
    sys.exit(main())
