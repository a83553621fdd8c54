"""Programs from occlum-cc, through binutils, gdb and occlum-load."""

import subprocess
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.verifier import verify_and_sign
from tests.assurance.core_fuzz.differential import assert_mapped_as_verified
from tests.signing.support import ALICE, ALICE_ID, BOB, run, store, verdict
from tests.support import loader, toolchain

SOURCE = """
#include <stdio.h>
__thread int calls = 41;
static char large[1 << 20];
int main(int argc, char **argv) { large[argc] = 1; printf("%d %s\\n", ++calls, large); }
"""


@pytest.fixture(scope="module", params=toolchain.PROFILES)
def program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    return toolchain.compile_c(SOURCE, folder, request.param, ("-O2", "-g")).read_bytes()


def test_the_core_maps_it_as_verified(program):
    assert assert_mapped_as_verified(verify_and_sign(program, ALICE).data, program)


@pytest.mark.parametrize(
    "tool", ["strip", "strip --strip-debug", "strip --strip-unneeded", "objcopy -R .comment"]
)
def test_a_signature_fits_again_after_binutils(tool, program, tmp_path):
    signed, path = verify_and_sign(program, ALICE), Path(tmp_path, "signed")
    path.write_bytes(signed.data)
    run(*tool.split(), path)
    assert verdict(path.read_bytes()) == "unsigned"
    assert verdict(path.read_bytes() + signed.signature) == "ok"


def test_gdb_reads_a_signed_file(program, tmp_path):
    (tmp_path / "signed").write_bytes(verify_and_sign(program, ALICE).data)
    said = run("gdb", "-nx", "-batch", "-ex", "info line main", tmp_path / "signed")
    assert b"Line 5 of" in said


def test_occlum_load_and_check_signature_agree(project, verify):
    program = toolchain.compile_c("int main(void) { return 7; }", project).read_bytes()
    signed, key = verify_and_sign(program, ALICE).data, f"key {ALICE.public_key.hex()}"
    at = signed.index(b"Occlum\0")
    cases = [
        (signed, store(key), 0),
        (signed, b"\xef\xbb\xbf# ours\r\n" + store(key).upper().replace(b"\n", b"\r\n"), 0),
        (signed, signing.public_pem(ALICE.public_key), 0),
        (signed, signing.public_pem(BOB.public_key), 1),
        (program, store(key), 1),
        (signed[:at] + b"o" + signed[at + 1 :], store(key), 1),
        (signed, store(key, f"revoked-key {ALICE_ID.hex()}"), 1),
        (signed, store(key, f"revoked-binary {signing.image_digest(program).hex()}"), 1),
        (signed, store(key, "min-revision 999"), 1),
        (signed, store(key, "revoke it"), 2),
        (signed, Path("release.key").read_bytes(), 2),
        (signed, b"", 2),
    ]
    for data, text, status in cases:
        Path("file").write_bytes(data)
        Path("trust").write_bytes(text)
        checked = verify("--check-signature", "--trust", "trust", "file")
        command = [loader.loader(), "--trust", "trust", "file"]
        loaded = subprocess.run(command, capture_output=True, text=True)
        assert (checked.status, loaded.returncode) == (status, (7, 126, 125)[status]), text
        reason = loaded.stderr.strip().rpartition(": ")[2].partition(" (")[0]
        assert reason in checked.out + checked.err
