"""The public Python API: exactly the names in `__all__`. Every module of the project is private.

>>> from occlum_verify.verifier import verify
>>> verify(b"hello").findings[0].rule
'not-elf'
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from occlum_verify.signing import (
        Signature,
        Signed,
        Signer,
        SigningError,
        TrustStore,
        Untrusted,
        check_signature,
        load_signer,
        load_trust,
        verify_and_sign,
    )
    from occlum_verify.verifier.report import Finding, Report
    from occlum_verify.verifier.revision import VERIFIER_REVISION
    from occlum_verify.verifier.verdict import verify

__all__ = [
    "VERIFIER_REVISION",
    "Finding",
    "Report",
    "Signature",
    "Signed",
    "Signer",
    "SigningError",
    "TrustStore",
    "Untrusted",
    "check_signature",
    "load_signer",
    "load_trust",
    "verify",
    "verify_and_sign",
]

_HOMES = {
    "VERIFIER_REVISION": "verifier.revision",
    "Finding": "verifier.report",
    "Report": "verifier.report",
    "verify": "verifier.verdict",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that a process which only signs never loads a decoder."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(f"occlum_verify.{_HOMES.get(name, 'signing')}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
