"""Keys, signatures, trust stores and attestations. docs/formats.md defines what is stored.

Importing this package does not import `cryptography`.
"""

from ._attest import attest
from ._block import BLOCK_SIZE, Signature, attach, key_id, read_block, read_detached, read_signature
from ._check import check_signature
from ._errors import SigningError, TrustStoreError, Untrusted
from ._files import write_atomically
from ._image import image_digest
from ._keys import public_pem
from ._sign import Signed, sign_approved, verify_and_sign
from ._signers import Signer, generate_signer, load_signer, secret_variables
from ._trust import TrustStore, load_public_key, load_trust, parse_trust

__all__ = [
    "BLOCK_SIZE",
    "Signature",
    "Signed",
    "Signer",
    "SigningError",
    "TrustStore",
    "TrustStoreError",
    "Untrusted",
    "attach",
    "attest",
    "check_signature",
    "generate_signer",
    "image_digest",
    "key_id",
    "load_public_key",
    "load_signer",
    "load_trust",
    "parse_trust",
    "public_pem",
    "read_block",
    "read_detached",
    "read_signature",
    "secret_variables",
    "sign_approved",
    "verify_and_sign",
    "write_atomically",
]
