"""The options for signing and for checking signatures. What they do is in _sign_actions."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from occlum_verify.signing import Signer


class _Once(argparse.Action):
    """Left alone, argparse keeps the last value, and so would drop a store's revocations."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"give {option_string} once")
        setattr(namespace, self.dest, values)


def add_key_options(parser: "argparse._ActionsContainer", flag: str) -> None:
    """`flag` and --public-key, for `open_signer`."""
    parser.add_argument(
        flag,
        dest="key",
        action=_Once,
        metavar="KEY",
        help="sign what is approved, with a PEM file, env:VARIABLE or cmd:COMMAND; an encrypted"
        " key takes $OCCLUM_KEY_PASSPHRASE or $OCCLUM_KEY_PASSPHRASE_FILE",
    )
    parser.add_argument(
        "--public-key", metavar="FILE", help="the public half of KEY; cmd:COMMAND needs it"
    )


def open_signer(args: argparse.Namespace) -> "Signer | None":
    from occlum_verify.signing import load_signer

    return None if args.key is None else load_signer(args.key, public_key=args.public_key)


def add_options(parser: argparse.ArgumentParser) -> None:
    signing = parser.add_argument_group("signing")
    add_key_options(signing, "--sign")
    signing.add_argument(
        "-o", "--output", metavar="PATH", help="a file or a directory (default: sign in place)"
    )
    signing.add_argument(
        "--detached", action="store_true", help="write only the signature (default: to FILE.sig)"
    )
    signing.add_argument(
        "--attest",
        metavar="PATH",
        help="with --sign, also write an in-toto statement of the approval in a DSSE envelope",
    )
    signing.add_argument(
        "--attach", metavar="SIG", help="attach a detached signature, if --trust accepts it"
    )
    checking = parser.add_argument_group("checking signatures")
    checking.add_argument(
        "--check-signature",
        action="store_true",
        help="in place of verifying, say whether the loader would accept the signature",
    )
    checking.add_argument(
        "--trust", action=_Once, metavar="FILE", help="a trust store or a PEM public key"
    )
    checking.add_argument("--signature", metavar="SIG", help="a detached signature to check")
