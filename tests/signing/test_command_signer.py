"""Signing through another program: openssl, and a SoftHSM token through pkcs11-tool."""

import json
from pathlib import Path

import pytest

from occlum_verify.signing import _command
from tests.signing.support import run, verdict

pytestmark = pytest.mark.usefixtures("project")

OPENSSL = "openssl pkeyutl -sign -rawin -inkey release.key -in"
SOFTHSM = "/usr/lib/softhsm/libsofthsm2.so"


@pytest.fixture
def sign_with(verify):
    def sign(command, *more, public="release.pub"):
        return verify("app", "--sign", f"cmd:{command}", "--public-key", public, "-o", "out", *more)

    return sign


@pytest.mark.parametrize(
    "command",
    [
        OPENSSL + " {in}",
        OPENSSL + " {in} -out {out}",
        f"sh -c 'cat > message; {OPENSSL} message | base64'",
        f"sh -c '{OPENSSL} {{in}} | od -An -v -tx1'",
    ],
)
def test_a_command_makes_the_same_file_as_the_key(command, sign_with, verify):
    assert sign_with(command).status == 0
    assert verify("app", "--sign", "release.key").status == 0
    assert Path("out").read_bytes() == Path("app").read_bytes()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("head -c 64 /dev/zero", "signature is not valid for key ID"),
        (OPENSSL + " app", "signature is not valid for key ID"),
        ("echo hello", "'echo' gave 6 bytes"),
        ("true {out}", "'true' gave 0 bytes"),
        ("sh -c 'echo no token >&2; exit 3' --pin 9876", "exited with status 3: no token"),
        (f"sh -c '{OPENSSL} {{in}}; false'", "exited with status 1"),
        ("absent-program --pin 9876", "cannot be run: No such file"),
        ("PIN=9876 tool", "runs with no shell"),
        ("tool 'open --pin 9876", "No closing quotation"),
        ("", "is empty"),
        ("sh -c 'head -c 2000000 /dev/zero; exec sleep 600'", "wrote far more than a signature"),
    ],
)
def test_a_bad_answer_writes_nothing(command, said, sign_with):
    done = sign_with(command)
    assert done.status == 2
    assert said in done.err
    assert "--pin" not in done.err + done.out and "PIN=" not in done.err + done.out
    assert not Path("out").exists()


def test_a_command_that_hangs_is_ended(sign_with, monkeypatch):
    monkeypatch.setattr(_command, "TIMEOUT_SECONDS", 0.1)
    assert "gave no answer" in sign_with("sleep 600").err


def test_a_command_needs_its_public_key(verify):
    assert "give --public-key" in verify("app", "--sign", "cmd:true").err


def test_softhsm(project, sign_with, monkeypatch):
    Path("tokens").mkdir()
    Path("softhsm.conf").write_text(f"directories.tokendir = {project}/tokens\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(project / "softhsm.conf"))
    monkeypatch.setenv("PIN", "1234")
    run("softhsm2-util", "--init-token", "--free", "--label=ci", "--pin=1234", "--so-pin=5678")
    tool = f"pkcs11-tool --module {SOFTHSM} --token-label ci --id 01 --login --pin env:PIN"
    run(*f"{tool} --keypairgen --key-type EC:edwards25519".split())
    exported = run(*f"{tool} --read-object --type pubkey".split())
    run("openssl", "pkey", "-pubin", "-out", "token.pub", input=exported)

    command = tool + " --sign --mechanism EDDSA -i {in} -o {out}"
    done = sign_with(command, "--attest", "attestation", public="token.pub")
    assert done.status == 0, done.err
    assert verdict(Path("out").read_bytes(), Path("token.pub").read_bytes()) == "ok"
    assert json.loads(Path("attestation").read_text())["signatures"]

    assert "signature is not valid" in sign_with(command, public="release.pub").err
    monkeypatch.setenv("PIN", "4321")
    assert "CKR_PIN_INCORRECT" in sign_with(command, public="token.pub").err
