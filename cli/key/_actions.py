"""The commands of occlum-key. Each returns the lines to print, not yet escaped."""

import argparse
import os
import re
from collections.abc import Callable

from occlum_verify import signing
from occlum_verify.common.escape import printable
from occlum_verify.disasm.policy import MAX_FILE
from occlum_verify.signing import (
    MAX_TRUST_SIZE,
    Signature,
    SigningError,
    TrustStore,
    Untrusted,
    edit_trust,
    get_passphrase,
    key_id,
    new_key_pair,
    parse_private_key,
    read_at_most,
    write_new,
)

_ELF, _DETACHED = b"\x7fELF", b"occlum-approval\0"


def _new(args: argparse.Namespace) -> list[str]:
    name = args.name.removesuffix(".key")
    if not os.path.basename(name):
        raise SigningError("the key needs a name, as in 'occlum-key new release'")
    private, public = f"{name}.key", f"{name}.pub"
    for path in (private, public):
        if os.path.lexists(path):
            raise SigningError(f"{path} already exists, and is left as it is")
    pem, public_key = new_key_pair(get_passphrase(private, confirm=True) if args.encrypt else None)
    write_new(private, pem, 0o600)
    try:
        write_new(public, signing.public_pem(public_key))
    except BaseException:
        os.unlink(private)
        raise
    return [f"wrote {private} (keep it secret) and {public}", f"key ID {key_id(public_key).hex()}"]


def _add(args: argparse.Namespace) -> list[str]:
    said = []
    with edit_trust(args.store, create=True) as (trust, lines):
        for path in args.keys:
            public_key = signing.load_public_key(path)
            identifier = key_id(public_key)
            if trust.is_revoked(identifier):
                raise SigningError(f"{path} is revoked in {args.store}, which outranks adding it")
            if identifier in trust.keys:
                said.append(f"{args.store} already trusts key {identifier.hex()}")
                continue
            trust.keys[identifier] = public_key
            comment = os.path.basename(path) if args.comment is None else args.comment
            lines.append(_line("key", public_key.hex(), comment))
            said.append(f"{args.store} now trusts key {identifier.hex()}")
    return said


def _revoke(args: argparse.Namespace) -> list[str]:
    if (
        not args.key
        and not args.binary
        and args.below_revision is None
        and args.below_policy is None
    ):
        raise SigningError(
            "say what to revoke, with --key, --binary, --below-revision or --below-policy"
        )
    said = []
    with edit_trust(args.store, create=False) as (trust, lines):
        for text in args.key:
            identifier = _key_named(text, trust, args.store)
            if not trust.is_revoked(identifier):
                lines.append(_line("revoked-key", identifier.hex(), args.comment))
            unlisted = "" if identifier in trust.keys else ", which it did not list"
            said.append(f"{args.store} revokes key {identifier.hex()}{unlisted}")
        for text in args.binary:
            digest = _binary_named(text)
            if digest not in trust.revoked_binaries:
                lines.append(_line("revoked-binary", digest.hex(), args.comment))
            said.append(f"{args.store} revokes binary {digest.hex()}")
        if args.below_revision is not None:
            if args.below_revision > trust.min_revision:
                lines.append(_line("min-revision", str(args.below_revision), args.comment))
            lowest = max(args.below_revision, trust.min_revision)
            said.append(f"{args.store} needs verifier revision {lowest} or later")
        if args.below_policy is not None:
            # Older loaders cannot read the line, so it is written only if it refuses something.
            lowest = max(trust.min_policy, 1)
            if args.below_policy > lowest:
                lines.append(_line("min-policy", str(args.below_policy), args.comment))
            said.append(f"{args.store} needs policy {max(args.below_policy, lowest)} or later")
    return said


def _line(keyword: str, value: str, comment: str | None) -> str:
    return f"{keyword} {value}" + (f"  # {printable(comment)}" if comment else "")


def _key_named(text: str, trust: TrustStore, store: str) -> bytes:
    """A mistyped ID is an error: it would revoke nothing."""
    if os.path.exists(text) or not re.fullmatch(r"[0-9a-fA-F]{8,64}", text):
        return key_id(signing.load_public_key(text))
    matches = [
        identifier
        for identifier, public_key in trust.keys.items()
        if identifier.hex().startswith(text.lower()) or public_key.hex() == text.lower()
    ]
    if len(matches) != 1:
        raise SigningError(f"{store} has {len(matches) or 'no'} keys whose ID starts with {text}")
    return matches[0]


def _binary_named(text: str) -> bytes:
    if not os.path.exists(text) and re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text)
    data = _read(text)
    try:
        if data.startswith(_DETACHED):
            return signing.read_block(data).digest
        return signing.image_digest(data)
    except Untrusted:
        raise SigningError(f"{text}: neither a sandbox program nor a signature") from None


def _read(path: str) -> bytes:
    """Enough of any file to tell that it is too large for its kind."""
    is_program = os.path.isfile(path) and read_at_most(path, 4) == _ELF
    limit = MAX_FILE + signing.BLOCK_SIZE
    if is_program and os.path.getsize(path) > limit:
        raise SigningError(f"{path}: {Untrusted('too-large')}")
    return read_at_most(path, os.path.getsize(path) if is_program else MAX_TRUST_SIZE + 1)


def _show(args: argparse.Namespace) -> list[str]:
    lines = []
    for path in args.files:
        try:
            kind, rows = _describe(path, _read(path))
        except Untrusted as error:
            raise SigningError(f"{path}: {error}") from None
        lines += [f"{path}: {kind}", *(f"  {name:<18} {value}".rstrip() for name, value in rows)]
    return lines


def _describe(path: str, data: bytes) -> tuple[str, list[tuple[str, str]]]:
    if data.startswith(_DETACHED):
        return "detached signature, not checked", _signature_rows(signing.read_block(data))
    if data.startswith(_ELF):
        if claims := signing.read_signature(data):
            return "signed program, not checked", _signature_rows(claims)
        try:
            return "program, not signed", [("digest", signing.image_digest(data).hex())]
        except Untrusted:
            raise SigningError(f"{path}: an ELF file, but not a sandbox program") from None
    try:
        trust = signing.parse_trust(data, path)
    except signing.TrustStoreError as error:
        if error.reason != "trust-private-key" or re.search(rb"(?im)^\W*occlum-trust", data):
            raise
        public_key = parse_private_key(data, path).public_key().public_bytes_raw()
        return "Ed25519 private key", _key_rows(public_key)
    if not trust.versioned and len(trust.keys) == 1:
        return "Ed25519 public key", _key_rows(*trust.keys.values())
    return "trust store", _store_rows(trust)


def _key_rows(public_key: bytes) -> list[tuple[str, str]]:
    return [("key ID", key_id(public_key).hex()), ("public key", public_key.hex())]


def _signature_rows(claims: Signature) -> list[tuple[str, str]]:
    return [
        ("key ID", claims.key_id.hex()),
        ("digest", claims.digest.hex()),
        ("profile", claims.profile or "unknown"),
        ("policy version", str(claims.policy_version)),
        ("verifier revision", str(claims.verifier_revision)),
    ]


def _store_rows(trust: TrustStore) -> list[tuple[str, str]]:
    def row(kind: str, shown: bytes, *values: bytes) -> tuple[str, str]:
        comments = filter(None, (trust.names.get(value) for value in values))
        return kind, f"{shown.hex()}  {'; '.join(comments)}"

    rows = [
        row("revoked key" if trust.is_revoked(each) else "trusted key", each, key, each)
        for each, key in trust.keys.items()
    ]
    listed = {*trust.keys, *trust.keys.values()}
    rows += [row("revoked key", each, each) for each in trust.revoked_keys if each not in listed]
    rows += [row("revoked binary", each, each) for each in sorted(trust.revoked_binaries)]
    rows += [("lowest policy", str(trust.min_policy))] if trust.min_policy else []
    return [*rows, ("lowest revision", str(trust.min_revision))]


COMMANDS: dict[str, Callable[[argparse.Namespace], list[str]]] = {
    "new": _new,
    "show": _show,
    "add": _add,
    "revoke": _revoke,
}
