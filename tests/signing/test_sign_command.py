"""occlum-verify --sign, --detached, --attach and --check-signature."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.verifier import SigningError
from tests.signing import support
from tests.signing.support import run, verdict

pytestmark = pytest.mark.usefixtures("project")

SIGN = ("--sign", "release.key")
CHECK = ("--check-signature", "--trust", "release.pub")

LINKED = """
.text
.globl _start
_start: .byte 0x0f, 0x1f, 0x84, 0x1b, 0, 0, 0, 0
    incq counter(%rip)
    ud2
.data
counter: .quad 7
.section .note.occlum, "a", @note
    .long 7, 8, 1
    .asciz "Occlum"
    .balign 4
    .long 1, 2
"""
SCRIPT = """
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); note PT_NOTE; }
SECTIONS {
  . = 0; .text : { *(.text) } :code
  . = 0x4000; .note.occlum : { *(.note.occlum) } :data :note
  .data : { *(.data) } :data
  .dynamic : { *(.dynamic) } :data
  .dynsym : { *(.dynsym) } :data
  .dynstr : { *(.dynstr) } :data
  .hash : { *(.hash) } :data
  .gnu.hash : { *(.gnu.hash) } :data
}
"""


def loader_says(path):
    return verdict(Path(path).read_bytes(), Path("release.pub").read_bytes())


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_signing_keeps_the_input_and_its_mode(verify):
    os.chmod("app", 0o4751)
    before = Path("app").read_bytes()
    done = verify("app", *SIGN, "-o", "signed", "--format", "json")
    assert (done.status, loader_says("signed"), Path("app").read_bytes()) == (0, "ok", before)
    assert os.stat("signed").st_mode & 0o7777 == 0o751
    [result] = json.loads(done.out)["results"]
    assert result["output"] == "signed"
    assert result["signature"]["digest"] == signing.image_digest(before).hex()
    assert verify("signed").status == verify("signed", *CHECK).status == 0


def test_signing_in_place_goes_through_a_link_and_can_be_repeated(verify):
    os.symlink("app", "link")
    assert verify("link", *SIGN).status == 0
    once = Path("app").read_bytes()
    assert verify("app", *SIGN).status == 0
    assert (os.readlink("link"), loader_says("app"), Path("app").read_bytes()) == (
        "app",
        "ok",
        once,
    )


def test_of_several_files_only_the_approved_are_signed(verify):
    os.mkdir("out")
    assert verify("app", "bad", *SIGN, "-o", "out").status == 1
    assert (os.listdir("out"), loader_says("out/app")) == (["app"], "ok")


def test_standard_input_can_be_signed():
    command = [sys.executable, "-m", "occlum_verify.cli.verify._main", "-", *SIGN, "-o", "signed"]
    run(*command, input=Path("app").read_bytes())
    assert loader_says("signed") == "ok"


def test_a_detached_signature_outlives_strip(verify):
    Path("app.s").write_text(LINKED)
    Path("app.ld").write_text(SCRIPT)
    run("as", "-g", "app.s", "-o", "app.o")
    run("ld", "-pie", "--no-dynamic-linker", "-T", "app.ld", "app.o", "-o", "app")
    assert verify("app", *SIGN, "--detached").status == verify("app", *SIGN).status == 0
    read = subprocess.run(["readelf", "-a", "app"], capture_output=True, check=True)
    assert b"counter" in read.stdout and not read.stderr

    run("strip", "app")
    done = verify("app", *CHECK)
    assert (done.status, loader_says("app")) == (1, "unsigned")
    assert "strip" in done.out and "app.sig" in done.out
    assert verify("app", *CHECK, "--signature", "app.sig").status == 0
    assert verify("app", "--attach", "app.sig", "--trust", "release.pub").status == 0
    assert loader_says("app") == "ok"


@pytest.mark.parametrize("fault", ["modified", "bad-signature", "signature-format"])
def test_a_signature_that_does_not_fit_is_not_attached(fault, verify):
    verify("app", *SIGN, "--detached")
    block = Path("app.sig").read_bytes()
    if fault == "modified":
        Path("app").write_bytes(Path("app").read_bytes().replace(b"first", b"other"))
    elif fault == "bad-signature":
        Path("app.sig").write_bytes(block[:128] + bytes(32) + block[160:])
    else:
        Path("app.sig").write_bytes(block + b"\n")
    before = files()
    done = verify("app", "--attach", "app.sig", "--trust", "release.pub", "--format", "json")
    assert (done.status, json.loads(done.out)["results"][0]["reason"]) == (1, fault)
    assert files() == before


def test_the_check_gives_the_loaders_answer_and_not_the_verifiers(verify):
    signer = signing.load_signer("release.key")
    Path("bad").write_bytes(support.sign(support.REJECTED, signer=signer))
    assert (verify("bad", *CHECK).status, loader_says("bad")) == (0, "ok")
    assert verify("bad").status == 1
    assert verify("bad", *CHECK, "--require-profile", "mpx").status == 1


def test_an_untrusted_file_exits_1_and_a_faulty_store_2(verify):
    Path("other").write_bytes(support.sign(Path("app").read_bytes()))
    done = verify("other", *CHECK)
    assert done.status == 1
    assert "not trusted" in done.out and support.ALICE_ID.hex() in done.out
    Path("release.pub").write_text("occlum-trust 1\n\nrevoke everything\n")
    done = verify("other", *CHECK)
    assert done.status == 2
    assert "release.pub:3: unknown keyword" in done.err


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("app --check-signature --trust revoked.txt --trust release.pub", "--trust"),
        ("app --sign other.key --sign release.key -o out", "--sign"),
    ],
)
def test_a_second_store_or_key_does_not_replace_the_first(arguments, flag, verify, key, capsys):
    assert verify("app", *SIGN).status == 0
    assert key("new", "other").status == key("add", "revoked.txt", "release.pub").status == 0
    assert key("revoke", "revoked.txt", "--binary", "app").status == 0
    before = files()
    with pytest.raises(SystemExit) as stopped:
        verify(*arguments.split())
    assert stopped.value.code == 2
    assert f"give {flag} once" in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("app -o out", "-o needs --sign or --attach"),
        ("app --attest out", "--attest needs --sign"),
        ("app --check-signature", "--check-signature needs --trust"),
        ("app --trust release.pub", "--trust needs"),
        ("app --attach app.sig", "--attach needs --trust"),
        ("app --attach bad --trust release.pub", "this is a program"),
        ("app bad --attach app.sig --trust release.pub", "belongs to one file"),
        ("app --sign= -o out", "--sign was given an empty value"),
        ("app --sign absent.key", "cannot read absent.key"),
        ("app --sign release.pub", "this is a public key"),
        ("app --sign release.key --check-signature --trust release.pub", "cannot be used together"),
        ("app --sign release.key --trust empty.txt", "empty.txt would refuse the result"),
        ("app --sign release.key -o release.key", "would overwrite an input"),
        ("app --sign release.key --detached -o ./app", "would overwrite an input"),
        ("app --sign release.key --attest app", "would overwrite an input"),
        ("app --sign release.key -o out --attest out", "would be written twice"),
        ("app bad --sign release.key -o out", "would be written twice"),
        ("app --sign release.key -o absent/out", "directory does not exist"),
        ("app --sign release.key -o absent/", "directory does not exist"),
        ("app --sign release.key -o pipe", "not a regular file"),
        ("app --sign release.key -o -", "standard output carries the report"),
        ("- --sign release.key", "standard input has no name"),
    ],
)
def test_a_mistake_exits_2_and_changes_nothing(arguments, said, verify):
    os.mkfifo("pipe")
    Path("empty.txt").write_bytes(support.store())
    before = files()
    done = verify(*arguments.split())
    assert done.status == 2
    assert said in done.err
    assert files() == before


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_write_leaves_the_old_file(step, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = files()
    monkeypatch.setattr(os, step, full)
    with pytest.raises(SigningError, match="cannot write app: No space left"):
        signing.write_atomically("app", b"new")
    assert files() == before
