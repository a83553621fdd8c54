"""PEM keys, as `openssl genpkey -algorithm ed25519` makes them."""

import binascii
import os
import re
import sys
from typing import TYPE_CHECKING

from ._errors import MESSAGES, SigningError
from ._files import read_at_most
from ._lines import BASE64, read_lines

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

MAX_KEY_SIZE = 1 << 20
PASSPHRASE = "OCCLUM_KEY_PASSPHRASE"
PASSPHRASE_FILE = "OCCLUM_KEY_PASSPHRASE_FILE"

# DER is canonical, so every Ed25519 public key has the same first 12 bytes.
PUBLIC_PREFIX = b"MCowBQYDK2VwAyEA"

_ONLY_ED25519 = "only Ed25519 in PKCS #8 form will do: make one with 'occlum-key new'"


def public_pem(public_key: bytes) -> bytes:
    body = PUBLIC_PREFIX + binascii.b2a_base64(public_key)
    return b"-----BEGIN PUBLIC KEY-----\n" + body + b"-----END PUBLIC KEY-----\n"


def new_key_pair(passphrase: bytes | None) -> tuple[bytes, bytes]:
    """A private key as PEM, and the 32 bytes of its public key."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption()
        if passphrase is None
        else serialization.BestAvailableEncryption(passphrase),
    )
    return pem, key.public_key().public_bytes_raw()


def parse_private_key(data: bytes, source: str) -> "Ed25519PrivateKey":
    from cryptography.exceptions import InternalError, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    der, encrypted = _read_pem(data, source)
    passphrase = get_passphrase(source) if encrypted else None
    try:
        # An RSA key is loaded only to be named, and validating one is slow.
        key = load_der_private_key(der, passphrase, unsafe_skip_rsa_key_validation=True)
    except UnsupportedAlgorithm:
        raise SigningError(f"{source}: unknown algorithm or cipher; {_ONLY_ED25519}") from None
    except (ValueError, TypeError, InternalError):
        cause = "wrong passphrase, or the key is damaged" if encrypted else "the key is damaged"
        raise SigningError(f"{source}: {cause}") from None
    if isinstance(key, rsa.RSAPrivateKey):
        raise SigningError(f"{source}: {MESSAGES['trust-rsa-key']}")
    if not isinstance(key, ed25519.Ed25519PrivateKey):
        kind = type(key).__name__.removesuffix("PrivateKey")
        raise SigningError(f"{source}: this key is of type {kind}, and {_ONLY_ED25519}")
    return key


def _read_pem(data: bytes, source: str) -> tuple[bytes, bool]:
    """The DER of the file's one block, and whether it is encrypted. Errors quote no line."""
    if len(data) > MAX_KEY_SIZE:
        raise SigningError(f"{source}: too large to be a key")
    lines = list(read_lines(data, source))
    if not lines:
        raise SigningError(f"{source}: empty: expected a PEM private key")

    first = lines[0].text.upper()
    if first not in (b"-----BEGIN PRIVATE KEY-----", b"-----BEGIN ENCRYPTED PRIVATE KEY-----"):
        raise SigningError(f"{source}:{lines[0].number}: {_what_it_is(first)}")
    end = first.replace(b"BEGIN", b"END")
    for line in lines[1:]:
        if not BASE64.fullmatch(line.text) and line.text.upper() != end:
            raise SigningError(f"{source}:{line.number}: this line is no part of the PEM block")
    try:
        if lines[-1].text.upper() == end:
            body = b"".join(line.text for line in lines[1:-1])
            return binascii.a2b_base64(body, strict_mode=True), b"ENCRYPTED" in first
    except binascii.Error:
        pass
    raise SigningError(f"{source}:{lines[0].number}: {MESSAGES['trust-pem']}")


def _what_it_is(first_line: bytes) -> str:
    if re.fullmatch(rb"-----BEGIN .*PUBLIC KEY-----|SSH-.*", first_line):
        return "this is a public key, where a private key belongs: use the .key file"
    if first_line.startswith(b"OCCLUM-TRUST"):
        return "this is a trust store, where a private key belongs: use the .key file"
    if first_line == b"-----BEGIN RSA PRIVATE KEY-----":
        return MESSAGES["trust-rsa-key"]
    if kind := re.fullmatch(
        rb"-----BEGIN (EC|DSA|OPENSSH) (PRIVATE KEY|PARAMETERS)-----", first_line
    ):
        return f"this key is of type {kind[1].decode()}, and {_ONLY_ED25519}"
    return "not a PEM private key: expected '-----BEGIN PRIVATE KEY-----'"


def get_passphrase(source: str, *, confirm: bool = False) -> bytes:
    """From the environment, from the first line of a file that it names, or from the terminal."""
    if os.environ.get(PASSPHRASE):
        return os.fsencode(os.environ[PASSPHRASE])
    if path := os.environ.get(PASSPHRASE_FILE):
        text = read_at_most(path, MAX_KEY_SIZE).removeprefix(b"\xef\xbb\xbf")
        passphrase = b"".join(text.splitlines()[:1])
    elif sys.stdin is not None and sys.stdin.isatty():
        import getpass

        try:
            typed = getpass.getpass(f"Passphrase for {source}: ")
            if confirm and getpass.getpass("Again: ") != typed:
                raise SigningError("the passphrases differ")
        except EOFError:
            typed = ""
        passphrase = os.fsencode(typed)
    else:
        raise SigningError(
            f"{source}: an encrypted key needs a passphrase: set {PASSPHRASE} or {PASSPHRASE_FILE}"
        )
    if not passphrase:
        raise SigningError(f"{source}: the passphrase is empty")
    return passphrase
