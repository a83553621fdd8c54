"""What can go wrong. enclave-loader/core/status.c has the same reasons, in the same words."""

MESSAGES = {
    "trust-too-large": "larger than the limit of 16 MiB on a trust store",
    "trust-empty": "empty: expected a trust store or a PEM public key",
    "trust-encoding": (
        "not plain text: save it as UTF-8 (not UTF-16 or DER), with no control characters"
    ),
    "trust-header": "expected a PEM public key, or 'occlum-trust 1' to start a trust store",
    "trust-version": "unknown trust store version: this release reads 'occlum-trust 1'",
    "trust-keyword": (
        "unknown keyword: expected key, revoked-key, revoked-binary, min-revision or min-policy"
    ),
    "trust-hex": "expected 64 hex digits after the keyword, then nothing but a # comment",
    "trust-number": "expected a whole number of at most 9 digits, then nothing but a # comment",
    "trust-pem": "the PEM block is damaged or has no END line",
    "trust-private-key": "this is a private key, where a public key belongs: use the .pub file",
    "trust-rsa-key": "this is an RSA key, and only Ed25519 will do: make one with 'occlum-key new'",
    "trust-other-key": "not an Ed25519 public key in PEM form: make one with 'occlum-key new'",
    "trust-weak-key": "this key is a point of small order, for which anyone can sign",
    "trust-character": "a character outside ASCII, such as a no-break space: type the line again",
    "too-large": "larger than the limit of 1 GiB",
    "not-elf": "not an ELF file",
    "unsigned": (
        "not signed (if it was, strip or objcopy probably dropped the signature): "
        "sign it with 'occlum-verify --sign', or attach its detached signature"
    ),
    "signature-format": "the signature is damaged, or in a format newer than this release",
    "unknown-key": "signed by a key that is not trusted",
    "revoked-key": "signed by a revoked key",
    "revoked-binary": "this binary has been revoked",
    "old-revision": (
        "approved by a verifier revision below the trust store's min-revision: "
        "verify and sign it again with a newer release"
    ),
    "bad-signature": "the signature is not valid: it is damaged or forged",
    "policy": (
        "signed for a policy version or profile that this host does not run, "
        "or for another policy than the file's own"
    ),
    "layout": "not laid out as an approved program is: it was probably changed after signing",
    "modified": "does not match its signature: it was changed after signing",
    "old-policy": (
        "approved under a policy below the trust store's min-policy: "
        "build it again with occlum-cc --policy, then verify and sign it"
    ),
}
_REFUSALS = {  # the loader never signs, and has none of these
    "revoked-key": "the trust store revokes the signing key",
    "revoked-binary": "the trust store revokes this binary",
    "old-revision": "the verifier's revision is below the trust store's min-revision",
    "old-policy": "the program's policy is below the trust store's min-policy",
}


class SigningError(Exception):
    """A key, a signer or a trust store cannot be used. The message never quotes a secret."""


class SigningRefused(SigningError):
    """A trust store revokes what was to be signed. `reason` is as that of `Untrusted`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"{_REFUSALS[self.reason]} ({self.detail})"


class TrustStoreError(SigningError):
    """`line` counts from 1, and is 0 if the fault lies in no one line."""

    def __init__(self, source: str, line: int, reason: str) -> None:
        super().__init__(source, line, reason)
        self.source, self.line, self.reason = source, line, reason

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        return f"{place}: {MESSAGES[self.reason]}"


class Untrusted(Exception):
    """The loader would refuse this file. `reason` is a stable name, such as "unknown-key"."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return MESSAGES[self.reason] + (f" ({self.detail})" if self.detail else "")
