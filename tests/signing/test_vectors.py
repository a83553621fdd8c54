"""The shared vectors, against Python, the C core, and tools that share no code with either."""

import string
import tomllib

import pytest

from occlum_verify import signing, verifier
from tests.core import binding
from tests.signing import support
from tests.signing.support import parsed, run, verdict

VECTORS = {vector["profile"]: vector for vector in support.signature_vectors()}
STORES = tomllib.loads((support.VECTORS / "trust.toml").read_text(encoding="utf-8"))
SIGNED = bytes.fromhex(VECTORS["gs"]["elf"] + VECTORS["gs"]["block"])


def fields(profile):
    return {k: bytes.fromhex(v) for k, v in VECTORS[profile].items() if k != "profile"}


def expand(text):
    gs = VECTORS["gs"]
    values = {"KEY": gs["public-key"], "ID": gs["key-id"], "DIGEST": gs["digest"]}
    values["BASE64"] = support.ALICE_PEM.split(b"\n")[1].decode()
    return string.Template(text).substitute(values).encode()


@pytest.mark.parametrize("profile", VECTORS)
def test_python_makes_the_vector(profile, monkeypatch):
    monkeypatch.setattr(verifier, "VERIFIER_REVISION", 1)
    vector = fields(profile)
    signed = signing.verify_and_sign(vector["elf"], support.signer_of(vector["seed"]))
    assert signed.signature == vector["block"]
    assert signed.data == vector["elf"] + vector["block"]


@pytest.mark.parametrize("profile", VECTORS)
def test_the_core_accepts_and_places_the_vector(profile):
    vector = fields(profile)
    trust = binding.Trust(support.store(f"key {vector['public-key'].hex()}"))
    status, image = trust.check(vector["elf"] + vector["block"], policies=binding.BOTH)
    assert status == "ok"
    assert bytes(image.approval.digest) == vector["digest"]
    assert bytes(image.approval.key_id) == vector["key-id"]
    assert image.place_code(0x11223344) == ("ok", vector["placed-code"].ljust(4096, b"\xcc"))


@pytest.mark.parametrize("profile", VECTORS)
def test_b2sum_and_openssl_agree_with_the_vector(profile, tmp_path):
    vector = fields(profile)
    for source, digest in (("hashed", "digest"), ("public-key", "key-id")):
        assert run("b2sum", "-l256", input=vector[source])[:64].decode() == vector[digest].hex()
    assert vector["block"][32:96] == vector["key-id"] + vector["digest"]
    (tmp_path / "statement").write_bytes(vector["block"][:96])
    (tmp_path / "signature").write_bytes(vector["block"][96:160])
    (tmp_path / "key").write_bytes(signing.public_pem(vector["public-key"]))
    command = "openssl pkeyutl -verify -rawin -pubin -inkey key -in statement -sigfile signature"
    assert b"Verified Successfully" in run(*command.split(), cwd=tmp_path)


@pytest.mark.parametrize("name", STORES["read"])
def test_a_store_is_read(name):
    text, expected = STORES["read"][name]
    assert parsed(expand(text))[0] == "ok"
    assert verdict(SIGNED, expand(text)) == expected
    if "$BASE64" not in text:
        assert verdict(SIGNED, expand(text).upper()) == expected


@pytest.mark.parametrize("name", STORES["refused"])
def test_a_store_is_refused(name):
    text, reason, line = STORES["refused"][name]
    assert parsed(expand(text)) == (reason, line)
