"""Key files and variables, as openssl makes them and as people store them."""

import base64
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.verifier import SigningError, load_signer
from tests.signing.support import parsed, run

pytestmark = pytest.mark.usefixtures("project")

SAVED_AS = {
    "crlf": lambda pem: pem.replace(b"\n", b"\r\n"),
    "cr": lambda pem: pem.replace(b"\n", b"\r"),
    "bom": lambda pem: b"\xef\xbb\xbf" + pem,
    "comments": lambda pem: "# Zoë's key\n".encode() + pem.replace(b"\n", b" # here\n#\n"),
    "blank lines": lambda pem: b"\n" + pem.replace(b"\n", b"\n \n"),
    "indented": lambda pem: b"  " + pem.replace(b"\n", b"\t\n  "),
    "lower case": lambda pem: b"\n".join(x.lower() if b"--" in x else x for x in pem.split(b"\n")),
    "no last newline": bytes.strip,
    "wrapped": lambda pem: pem.replace(b"K2Vw", b"K2\nVw"),
}


def release():
    return signing.load_public_key("release.pub")


def refusal(spec, **options):
    with pytest.raises(SigningError) as caught:
        load_signer(spec, **options)
    return str(caught.value)


def test_openssl_and_occlum_key_read_each_other():
    assert (
        run("openssl", "pkey", "-in", "release.key", "-pubout") == Path("release.pub").read_bytes()
    )
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", "theirs.key")
    run("openssl", "pkey", "-in", "theirs.key", "-pubout", "-out", "theirs.pub")
    assert load_signer("theirs.key").public_key == signing.load_public_key("theirs.pub")


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_pem_file_was_saved_changes_nothing(form):
    Path("saved.key").write_bytes(SAVED_AS[form](Path("release.key").read_bytes()))
    assert load_signer(Path("saved.key")).public_key == release()
    _, trust = parsed(SAVED_AS[form](Path("release.pub").read_bytes()))
    assert list(trust.keys.values()) == [release()]


@pytest.mark.parametrize(
    "form",
    [
        str,
        lambda pem: pem.replace("\n", "\\n"),
        lambda pem: pem.replace("\n", " "),
        lambda pem: base64.b64encode(pem.encode()).decode(),
        lambda pem: base64.encodebytes(pem.encode()).decode(),
        lambda pem: "\ufeff# ours\r\n" + pem.replace("\n", "\r\n"),
    ],
)
def test_a_key_in_a_variable(form, monkeypatch):
    monkeypatch.setenv("KEY", form(Path("release.key").read_text()))
    assert load_signer("env:KEY").public_key == release()
    assert "KEY" in signing.secret_variables("env:KEY")


def test_a_path_that_looks_like_another_kind():
    os.rename("release.key", "env:KEY")
    assert refusal("env:KEY") == "env:KEY: the variable is not set, or is empty"
    assert load_signer("file:env:KEY").public_key == release()


def test_no_error_quotes_the_key(monkeypatch):
    pem = Path("release.key").read_text()
    secret = pem.splitlines()[1]
    Path("damaged.key").write_text(pem.replace(secret, secret + "!"))
    monkeypatch.setenv("KEY", secret)
    encoded = base64.b64encode(pem.encode()).decode()
    for spec in (pem, f"env:{pem}", secret, encoded, "damaged.key", "env:KEY"):
        assert not any(text[-30:] in refusal(spec) for text in (secret, encoded))
    assert refusal("damaged.key") == "damaged.key:2: this line is no part of the PEM block"


def test_an_encrypted_key(key, monkeypatch):
    command = "openssl genpkey -algorithm ed25519 -aes256 -pass pass:sésame -out theirs.key"
    run(*command.split())
    assert "needs a passphrase: set OCCLUM_KEY_PASSPHRASE" in refusal("theirs.key")
    Path("phrase").write_bytes("\ufeffsésame\r\n".encode())
    monkeypatch.setenv("OCCLUM_KEY_PASSPHRASE_FILE", "phrase")
    from_file = load_signer("theirs.key").public_key
    monkeypatch.setenv("OCCLUM_KEY_PASSPHRASE", "wrong")
    assert refusal("theirs.key") == "theirs.key: wrong passphrase, or the key is damaged"
    monkeypatch.setenv("OCCLUM_KEY_PASSPHRASE", "sésame")
    assert load_signer("theirs.key").public_key == from_file
    assert load_signer("release.key").public_key == release()

    assert key("new", "ours", "--encrypt").status == 0
    assert b"ENCRYPTED" in Path("ours.key").read_bytes()
    public = run("openssl", "pkey", "-in", "ours.key", "-passin", "pass:sésame", "-pubout")
    assert public == Path("ours.pub").read_bytes()


def test_a_passphrase_is_asked_for_on_a_terminal(monkeypatch):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "occlum_verify.cli.key._main", "new", "typed", "--encrypt"]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        for prompt in (b"Passphrase for typed.key: ", b"Again: "):
            shown = b""
            while not shown.endswith(prompt):
                shown += os.read(ours, 1024)
            assert b"sesame" not in shown
            os.write(ours, b"sesame\n")
    os.close(ours)
    assert process.returncode == 0
    monkeypatch.setenv("OCCLUM_KEY_PASSPHRASE", "sesame")
    assert load_signer("typed.key").public_key == signing.load_public_key("typed.pub")


@pytest.mark.parametrize(
    ("options", "named", "reason"),
    [
        ("rsa -pkeyopt rsa_keygen_bits:1024", "an RSA key", "trust-rsa-key"),
        ("rsa -pkeyopt rsa_keygen_bits:2048", "an RSA key", "trust-rsa-key"),
        ("ec -pkeyopt ec_paramgen_curve:P-256", "of type EC", "trust-other-key"),
        ("x25519", "of type X25519", "trust-other-key"),
        ("ed448", "of type Ed448", "trust-other-key"),
    ],
)
def test_a_key_of_another_kind_is_named(options, named, reason):
    run("openssl", "genpkey", "-algorithm", *options.split(), "-out", "other.key")
    assert named in refusal("other.key")
    assert parsed(run("openssl", "pkey", "-in", "other.key", "-pubout")) == (reason, 1)
    if " " in options:
        run("openssl", "pkey", "-in", "other.key", "-traditional", "-out", "old.key")
        assert named in refusal("old.key")


def test_the_wrong_file_is_named(key):
    assert "this is a public key, where a private key belongs" in refusal("release.pub")
    assert parsed(Path("release.key").read_bytes()) == ("trust-private-key", 1)
    assert parsed(Path("release.pub").read_text().encode("utf-16")) == ("trust-encoding", 1)
    key("add", "trust.txt", "release.pub")
    assert "this is a trust store" in refusal("trust.txt")
    assert refusal("absent") == "cannot read absent: No such file or directory"
    assert refusal(".") == "cannot read .: Is a directory"
    assert refusal("/dev/zero") == "/dev/zero: too large to be a key"
    assert refusal("app").startswith("app:1: not plain text")
    key("new", "other")
    assert "does not belong to the public key" in refusal("release.key", public_key="other.pub")


@pytest.mark.parametrize("cut", [slice(0, 1), slice(0, 2), slice(0, 3, 2)])
def test_a_cut_off_key_is_damaged(cut):
    Path("cut.key").write_text("\n".join(Path("release.key").read_text().splitlines()[cut]))
    assert "damaged" in refusal("cut.key")


def test_a_store_past_the_limit_is_refused_at_once():
    assert parsed(b"\n" * ((16 << 20) + 1)) == ("trust-too-large", 0)


def test_importing_loads_no_cryptography():
    code = """import sys, occlum_verify.signing, occlum_verify.cli.key._main
print([name for name in ("cryptography", "pyvex", "elftools") if name in sys.modules])"""
    assert run(sys.executable, "-c", code) == b"[]\n"
