"""An approval as an in-toto statement in a DSSE envelope."""

import binascii
import hashlib
from collections.abc import Sequence

from ._block import Signature
from ._signers import Signer, checked_signature

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PREDICATE_TYPE = "urn:occlum-verify:approval:v1"


def attest(
    subjects: Sequence[tuple[str, bytes]], approval: Signature, signer: Signer, version: str
) -> bytes:
    """One line of JSON about the named files, which all hold the image that `approval` names.

    It holds no time, so that it is deterministic, and is short, for tokens refuse long messages.
    What is signed starts with "DSSEv1", so it can never pass for the statement in a signature.
    """
    import json

    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [
            {"name": name, "digest": {"sha256": hashlib.sha256(data).hexdigest()}}
            for name, data in subjects
        ],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "verdict": "approved",
            "profile": approval.profile,
            "policyVersion": approval.policy_version,
            "imageDigest": approval.digest.hex(),
            "verifier": {
                "name": "occlum-verify",
                "version": version,
                "revision": approval.verifier_revision,
            },
        },
    }
    payload = json.dumps(statement, separators=(",", ":")).encode()
    message = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode() + payload
    signature = checked_signature(signer, message)
    envelope = {
        "payloadType": PAYLOAD_TYPE,
        "payload": _base64(payload),
        "signatures": [{"keyid": approval.key_id.hex(), "sig": _base64(signature)}],
    }
    return json.dumps(envelope).encode() + b"\n"


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
