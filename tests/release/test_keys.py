"""Keys, trust stores, detached signatures and attestations."""

import base64
import json

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tests.release.compare import FREE, assert_kept

# How a key is given: its name, and shell words.
KEYS = {
    "path": ("release", "occlum-verify --sign release.key"),
    "file": ("release", "occlum-verify --sign file:release.key"),
    "openssl": ("openssl", "occlum-verify --sign openssl.key"),
    "variable": ("release", 'K="$(cat release.key)" occlum-verify --sign env:K'),
    "base64": ("release", "K=$(base64 -w0 release.key) occlum-verify --sign env:K"),
    "one-line": ("release", "K=$(tr '\\n' ' ' <release.key) occlum-verify --sign env:K"),
    "encrypted": (
        "locked",
        "OCCLUM_KEY_PASSPHRASE=$(cat passphrase) occlum-verify --sign locked.key",
    ),
    "encrypted-by-openssl": (
        "openssl-locked",
        "OCCLUM_KEY_PASSPHRASE_FILE=passphrase occlum-verify --sign openssl-locked.key",
    ),
    "command": (
        "release",
        "occlum-verify --public-key release.pub"
        " --sign 'cmd:openssl pkeyutl -sign -rawin -inkey release.key -in {in} -out {out}'",
    ),
    "command-in-base64": (
        "release",
        "occlum-verify --public-key release.pub --sign "
        """'cmd:sh -c "openssl pkeyutl -sign -rawin -inkey release.key -in $0 | base64" {in}'""",
    ),
}
# Why each store refuses hello.signed, if it does.
STORES = {
    "release.pub": None,
    "both.trust": None,
    "pem.trust": None,
    "windows.trust": None,
    "other.pub": "unknown-key",
    "key.trust": "revoked-key",
    "key-id.trust": "revoked-key",
    "binary.trust": "revoked-binary",
    "joined.trust": "revoked-binary",
    "revision.trust": "old-revision",
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_signs_for_the_released_loader(old, new, work, kind):
    name, command = KEYS[kind]
    new.run("bash", "-c", f"{command} hello.elf -o again", cwd=work)
    assert "Hello" in old.run("occlum-load", "--trust", f"{name}.pub", "again", cwd=work).stdout


@pytest.mark.parametrize("store", STORES)
def test_a_trust_store_means_the_same(old, new, stored, store):
    files = ["hello.signed", "hello-mpx.signed", "other.signed", "changed.signed", "stripped.elf"]
    check = ["occlum-verify", "--check-signature", "--format=json", "--trust", store, *files]
    before, after = (json.loads(v.run(*check, status=1, cwd=stored).stdout) for v in (old, new))
    assert before["results"][0].get("reason") == STORES[store]
    assert_kept(before, after)
    new.run(
        *("occlum-load", "--trust", store, "hello.signed"),
        status=126 if STORES[store] else 0,
        cwd=stored,
    )


def test_a_store_that_main_has_edited_serves_the_released_loader(old, new, work):
    new.run("occlum-key", "new", "next", cwd=work)
    new.run("occlum-key", "add", "both.trust", "next.pub", cwd=work)
    new.run("occlum-key", "revoke", "both.trust", "--key", "other.pub", cwd=work)
    old.run("occlum-verify", "hello.elf", "--sign", "next.key", "-o", "next.signed", cwd=work)
    for file, status in {"hello.signed": 0, "next.signed": 0, "other.signed": 126}.items():
        old.run("occlum-load", "--trust", "both.trust", file, status=status, cwd=work)


def test_a_detached_signature_is_checked_and_attached(new, work):
    trust = ["--trust", "release.pub"]
    check = ["occlum-verify", "--check-signature", "--signature", "hello.sig", *trust]
    new.run(*check, "stripped.elf", cwd=work)
    new.run(*check, "status.elf", status=1, cwd=work)
    new.run("occlum-verify", "stripped.elf", "--attach", "hello.sig", *trust, cwd=work)
    assert "Hello" in new.run("occlum-load", *trust, "stripped.elf", cwd=work).stdout


def test_signing_again_replaces_the_signature_and_keeps_the_digest(new, work):
    """A store's `revoked-binary` lines would otherwise stop matching."""
    size = (work / "other.signed").stat().st_size
    new.run("occlum-verify", "other.signed", "--sign", "release.key", cwd=work)
    assert (work / "other.signed").stat().st_size == size
    done = new.run("occlum-load", "--trust", "binary.trust", "other.signed", status=126, cwd=work)
    assert "revoked" in done.stderr


def test_what_reads_an_attestation_of_the_release_reads_mains(new, work):
    def opened():
        envelope = json.loads((work / "hello.intoto.jsonl").read_text())
        kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
        load_pem_public_key((work / "release.pub").read_bytes()).verify(
            base64.b64decode(envelope["signatures"][0].pop("sig")),
            b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload),
        )
        statement = json.loads(payload)
        statement["subject"][1]["digest"]["sha256"] = ""  # the signed file holds the revision
        return envelope | {"payload": statement}

    before = opened()
    (work / "hello.intoto.jsonl").unlink()
    options = ["--sign", "release.key", "-o", "hello.signed", "--attest", "hello.intoto.jsonl"]
    new.run("occlum-verify", "hello.elf", *options, cwd=work)
    assert_kept(before, opened(), FREE | {"revision"})
