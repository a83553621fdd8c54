"""--attest, read by securesystemslib (DSSE) and the in-toto project's own bindings."""

import hashlib
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from occlum_verify import signing

pytestmark = pytest.mark.usefixtures("project")


def opened(path):
    envelope = Envelope.from_dict(json.loads(Path(path).read_text()))
    identifier = signing.key_id(signing.load_public_key("release.pub")).hex()
    public = SSlibKey.from_crypto(load_pem_public_key(Path("release.pub").read_bytes()), identifier)
    return envelope, public


def test_an_independent_implementation_accepts_the_envelope(verify):
    assert verify("app", "--sign", "release.key", "-o", "signed", "--attest", "out").status == 0
    envelope, public = opened("out")
    assert list(envelope.verify([public], 1).values()) == [public]
    assert envelope.payload_type == "application/vnd.in-toto+json"

    statement = json_format.Parse(envelope.payload, statement_pb2.Statement())
    Statement.copy_from_pb(statement).validate()
    assert {each.name: each.digest["sha256"] for each in statement.subject} == {
        name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("app", "signed")
    }
    assert (statement.predicate["verdict"], statement.predicate["profile"]) == ("approved", "gs")
    assert statement.predicate["imageDigest"] == Path("signed").read_bytes()[-112:-80].hex()

    envelope.payload = envelope.payload.replace(b'"gs"', b'"mpx"')
    with pytest.raises(VerificationError):
        envelope.verify([public], 1)


@pytest.mark.parametrize("options", [[], ["--detached"], ["-o", "./app"]])
def test_the_subject_is_the_file_as_it_is_left(options, verify):
    assert verify("app", "--sign", "release.key", "--attest", ".", *options).status == 0
    digest = hashlib.sha256(Path("app").read_bytes()).hexdigest()
    subjects = json.loads(opened("app.intoto.jsonl")[0].payload)["subject"]
    assert subjects == [{"name": "app", "digest": {"sha256": digest}}]


def test_a_rejection_is_not_attested(verify):
    assert verify("bad", "--sign", "release.key", "--attest", "out").status == 1
    assert not Path("out").exists()
