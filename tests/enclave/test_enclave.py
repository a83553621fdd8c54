"""The core and its Rust wrapper, built into an SGX enclave's image. docs/hook.md has the limits."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.sources import cached, run

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
TARGET = "x86_64-fortanix-unknown-sgx"
RUST, TOOLS = "1.95.0", "0.6.4"
MAGIC, LABEL_ID = bytes.fromhex("0f1f841b"), (0x11223344).to_bytes(4, "little")


def install_rust(folder):
    """conda-forge has no `std` for the target, but has the source to build it from."""
    assert shutil.which("micromamba"), "this test needs micromamba, to install Rust's source"
    packages = [
        f"{name}={RUST}" for name in ("rust", "rust-src", "rust-std-x86_64-unknown-linux-gnu")
    ]
    options = ["--yes", "--no-deps", "--override-channels", "--channel=conda-forge"]
    run(["micromamba", "create", *options, "--prefix", folder / "rust", *packages])


def write_unwinder(folder):
    """`std` names an unwinder, which a program that aborts on a panic never calls. This traps."""
    names = "Backtrace FindEnclosingFunction GetCFA GetDataRelBase GetIP GetIPInfo SetGR SetIP"
    names += " GetLanguageSpecificData GetRegionStart GetTextRelBase"
    lines = (f".globl _Unwind_{name}; _Unwind_{name}: ud2\n" for name in names.split())
    (folder / "unwind.s").write_text("".join(lines))
    run(["as", "--noexecstack", "unwind.s", "-o", "unwind.o"], folder)
    run(["ar", "rc", "libunwind.a", "unwind.o"], folder)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enclave")
    cargo = cached(f"rust-{RUST}", install_rust, "enclave") / "rust/bin/cargo"
    rustc = cargo.with_name("rustc")

    def install_tools(root):
        run([ROOT / "scripts/system-packages", "protobuf-compiler", "libssl-dev"])
        crate = [f"fortanix-sgx-tools@{TOOLS}", "--bin=ftxsgx-elf2sgxs"]
        options = ["--locked", "--debug", "--root", root]
        run([cargo, "install", *crate, *options], RUSTC=str(rustc), CARGO_PROFILE_DEV_DEBUG="0")

    tools = cached(f"fortanix-sgx-tools-{TOOLS}", install_tools, "enclave")
    target = cached("build", write_unwinder, "enclave")
    flags = f"-Zunstable-options -Cpanic=immediate-abort -L{target}"
    flags += ' --cfg=curve25519_dalek_backend="serial"'
    with_std = ["-Zbuild-std=std", "-Zbuild-std-features="]
    run(
        [cargo, "build", "--release", *with_std, "--target", TARGET],
        HERE / "admit",
        RUSTC=str(rustc),
        RUSTC_BOOTSTRAP="1",
        RUSTFLAGS=flags,
        CARGO_TARGET_DIR=str(target),
    )
    elf = shutil.copy(target / TARGET / "release/admit", folder)
    sizes = ["--heap-size=0x800000", "--stack-size=0x40000"]
    run([tools / "bin/ftxsgx-elf2sgxs", elf, *sizes, "--output", folder / "admit.sgxs"])
    run(["gcc", "-O2", "-Wall", "-Wextra", "-Werror", HERE / "enclu.c", "-o", folder / "enclu"])
    return folder


@pytest.fixture(scope="module", params=["gs", "mpx"])
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    script = f"""
        occlum-cc -O2 --profile={request.param} --policy=1 "$0" -o unsigned
        occlum-cc -O2 --policy=2 "$0" -o second
        occlum-key new release
        occlum-key new other
        occlum-verify unsigned --sign release.key -o signed
        occlum-verify second --sign release.key
        for store in key binary revision; do occlum-key add $store.trust release.pub; done
        occlum-key revoke key.trust --key release.pub
        occlum-key revoke binary.trust --binary signed
        occlum-key revoke revision.trust --below-revision 1000
    """
    run(["sh", "-ec", script, ROOT / "samples/hello.c"], folder)
    signed = (folder / "signed").read_bytes()
    (folder / "changed").write_bytes(signed.replace(b"Hello", b"Jello"))
    (folder / "forged").write_bytes(signed[:-40] + bytes([signed[-40] ^ 1]) + signed[-39:])
    return folder, request.param


def ask(built, store, file):
    text = store.read_bytes()
    done = subprocess.run(
        [built / "enclu", built / "admit.sgxs"],
        input=len(text).to_bytes(4, "little") + text + file.read_bytes(),
        capture_output=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    verdict, _, memory = done.stdout.partition(b"\n")
    return verdict.decode(), memory


def test_a_signed_program_is_admitted_and_placed(built, files):
    folder, profile = files
    verdict, memory = ask(built, folder / "release.pub", folder / "signed")
    assert verdict == "admitted"
    with open(folder / "signed", "rb") as stream:
        code, *data = [(s["p_vaddr"], s.data()) for s in ELFFile(stream).iter_segments("PT_LOAD")]
    assert data and MAGIC in code[1]
    if profile == "mpx":
        code = code[0], re.sub(MAGIC + b"....", MAGIC + LABEL_ID, code[1], flags=re.DOTALL)
    for address, contents in (code, *data):
        assert memory[address : address + len(contents)] == contents


@pytest.mark.parametrize(
    "store, file, reason",
    [
        ("release.pub", "unsigned", "not signed"),
        ("release.pub", "changed", "does not match its signature"),
        ("release.pub", "forged", "the signature is not valid"),
        ("release.pub", "second", "signed for a policy version or profile that this host"),
        ("other.pub", "signed", "signed by a key that is not trusted"),
        ("key.trust", "signed", "signed by a revoked key"),
        ("binary.trust", "signed", "this binary has been revoked"),
        ("revision.trust", "signed", "approved by a verifier revision below"),
    ],
)
def test_any_other_is_refused(built, files, store, file, reason):
    verdict, memory = ask(built, files[0] / store, files[0] / file)
    assert verdict.startswith(f"refused: {reason}") and not memory


def test_the_code_never_calls_a_kernel(built):
    """These fault in an enclave, but would work under the stand-in."""
    command = ["objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", built / "admit"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    mnemonics = set(re.findall(r"^ *\w+:\t(\w+)", listing, re.MULTILINE))
    assert "<occlum_check_policies>:" in listing and "enclu" in mnemonics
    assert not mnemonics & {"syscall", "sysenter", "int", "cpuid", "rdtsc", "rdtscp"}
