"""Keys, signatures, trust stores and attestations. docs/formats.md defines what is stored.

Private: `__all__` is for the sibling packages, and `occlum_verify.verifier` has the public part.
Importing this package imports neither `cryptography` nor a decoder.
"""

from ._attest import attest
from ._block import BLOCK_SIZE, Signature, attach, key_id, read_block, read_detached, read_signature
from ._check import check_may_sign, check_signature
from ._edit import edit_trust
from ._errors import SigningError, SigningRefused, TrustStoreError, Untrusted
from ._files import read_at_most, write_atomically, write_new
from ._image import image_digest, read_image
from ._keys import PASSPHRASE_FILE, get_passphrase, new_key_pair, parse_private_key, public_pem
from ._sign import Signed, sign_approved, sign_digest, verify_and_sign
from ._signers import Signer, generate_signer, load_signer, secret_variables
from ._stream import Changed, scan
from ._trust import MAX_TRUST_SIZE, TrustStore, load_public_key, load_trust, parse_trust

__all__ = [
    "BLOCK_SIZE",
    "MAX_TRUST_SIZE",
    "PASSPHRASE_FILE",
    "Changed",
    "Signature",
    "Signed",
    "Signer",
    "SigningError",
    "SigningRefused",
    "TrustStore",
    "TrustStoreError",
    "Untrusted",
    "attach",
    "attest",
    "check_may_sign",
    "check_signature",
    "edit_trust",
    "generate_signer",
    "get_passphrase",
    "image_digest",
    "key_id",
    "load_public_key",
    "load_signer",
    "load_trust",
    "new_key_pair",
    "parse_private_key",
    "parse_trust",
    "public_pem",
    "read_at_most",
    "read_block",
    "read_detached",
    "read_image",
    "read_signature",
    "scan",
    "secret_variables",
    "sign_approved",
    "sign_digest",
    "verify_and_sign",
    "write_atomically",
    "write_new",
]
