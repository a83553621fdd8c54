"""occlum-key."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.cli.key import _main as _key
from tests.signing import support
from tests.signing.support import ALICE_ID, verdict

pytestmark = pytest.mark.usefixtures("project")

SIGNED = support.sign(bytes(support.image()))
DIGEST = signing.image_digest(SIGNED).hex()


@pytest.fixture
def store(key, project):
    Path("alice.pub").write_bytes(support.ALICE_PEM)
    Path("signed").write_bytes(SIGNED)
    Path("signed.sig").write_bytes(SIGNED[-176:])
    assert key("add", "trust.txt", "release.pub", "alice.pub").status == 0
    assert verdict(SIGNED, Path("trust.txt").read_bytes()) == "ok"
    return Path("trust.txt")


@pytest.mark.parametrize("umask", [0, 0o277])
def test_a_private_key_has_mode_0600(umask, key):
    old = os.umask(umask)
    try:
        assert key("new", "fresh").status == 0
    finally:
        os.umask(old)
    assert os.stat("fresh.key").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("taken", ["fresh.key", "fresh.pub"])
def test_new_overwrites_nothing(taken, key):
    os.symlink("nowhere", taken)
    before = sorted(os.listdir()), Path("release.key").read_bytes()
    for name in ("fresh", "release", "release.key"):
        done = key("new", name)
        assert done.status == 2
        assert "already exists" in done.err
    assert (sorted(os.listdir()), Path("release.key").read_bytes()) == before


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--key", "alice.pub", "revoked-key"),
        ("--key", ALICE_ID.hex(), "revoked-key"),
        ("--key", ALICE_ID.hex()[:16].upper(), "revoked-key"),
        ("--key", support.ALICE.public_key.hex(), "revoked-key"),
        ("--key", "release.pub", "ok"),
        ("--binary", "signed", "revoked-binary"),
        ("--binary", "app", "revoked-binary"),
        ("--binary", "signed.sig", "revoked-binary"),
        ("--binary", DIGEST, "revoked-binary"),
        ("--binary", "bad", "ok"),
        ("--below-revision", "999", "old-revision"),
        ("--below-revision", "1", "ok"),
    ],
)
def test_revoking(option, value, expected, store, key):
    assert key("revoke", "trust.txt", option, value).status == 0
    once = store.read_bytes()
    assert verdict(SIGNED, once) == expected
    assert key("revoke", "trust.txt", option, value).status == 0
    assert store.read_bytes() == once


def test_an_edit_keeps_what_people_wrote(store, key):
    text = b"\xef\xbb\xbf" + store.read_bytes().replace(b"\n", b"\r\n") + b"# caf\xe9, no newline"
    store.write_bytes(text)
    store.chmod(0o640)
    assert key("revoke", "trust.txt", "--key", "alice.pub", "--comment", "lost\nkey 00").status == 0
    added = f"\r\nrevoked-key {ALICE_ID.hex()}  # lost\\nkey 00\r\n"
    assert store.read_bytes() == text + added.encode()
    assert store.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("add trust.txt release.key", "this is a private key"),
        ("add trust.txt other.pub absent.pub", "cannot read absent.pub"),
        ("add trust.txt other.pub alice.pub", "alice.pub is revoked"),
        ("add trust.txt trust.txt", "expected one PEM public key"),
        ("add release.pub trust.txt", "release.pub is a public key, not a trust store"),
        ("add absent/trust.txt release.pub", "No such file"),
        ("revoke trust.txt", "say what to revoke"),
        ("revoke absent.txt --key release.pub", "cannot read absent.txt"),
        ("revoke trust.txt --key " + "ab" * 32, "has no keys whose ID starts with"),
        ("revoke trust.txt --binary release.pub", "neither a sandbox program nor a signature"),
        ("show /bin/sh", "not a sandbox program"),
        ("show /dev/zero", "larger than the limit"),
        ("new ./", "needs a name"),
        ("new absent/name", "cannot write absent/name.key"),
    ],
)
def test_a_mistake_exits_2_and_changes_nothing(arguments, said, store, key):
    key("new", "other")
    key("revoke", "trust.txt", "--key", "alice.pub")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = key(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert said in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_edits_at_once_lose_nothing(store):
    def revoke(number):
        return _key.main(["revoke", "trust.txt", "--binary", f"{number:064x}"])

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(revoke, range(24))) == {0}
    assert len(signing.load_trust(store).revoked_binaries) == 24


def test_show(store, key):
    private, public = (
        key("show", name).out.splitlines() for name in ("release.key", "release.pub")
    )
    assert (private[0], private[1:]) == ("release.key: Ed25519 private key", public[1:])
    for name in ("signed", "signed.sig"):
        assert {ALICE_ID.hex(), DIGEST, "gs"} <= set(key("show", name).out.split())
    assert key("show", "app").out.split() == ["app:", "program,", "not", "signed", "digest", DIGEST]

    key("revoke", "trust.txt", "--key", "alice.pub", "--binary", "app", "--comment", "leak")
    store.write_text(store.read_text().replace("release.pub", "a\u202eb"))
    assert [line.split() for line in key("show", "trust.txt").out.splitlines()[1:]] == [
        ["trusted", "key", public[1].split()[-1], "a\\u202eb"],
        ["revoked", "key", ALICE_ID.hex(), "alice.pub;", "leak"],
        ["revoked", "binary", DIGEST, "leak"],
        ["lowest", "revision", "0"],
    ]
