"""cargo occlum, on small crates of our own. The first test to need it builds Rust's std."""

import os
import shutil
import signal
import subprocess

import pytest

from occlum_verify.toolchain._cargo import TRIPLE
from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import approved, compile_files
from tests.toolchain.rust.crates import HERE, cargo_occlum

NETWORK = ["--listen", "127.0.0.1:0", "--connect=127.0.0.1:1-65535"]
ANSWERS = {
    "version": "first",
    "macro": "gnu",
    "threads": "[2, 4, 6, 8]",
    "panics": "negative [1, 2]",
    "files": "some text 9 2 false",
    "sockets=127.0.0.1:0": "over TCP",
    "numbers": "700000 340282366 42.25 false",
    "child": "first exit status: 0",
    "backtrace": "[true, true]",
}


@pytest.fixture
def whole(tmp_path):
    return shutil.copytree(HERE / "whole", tmp_path / "a crate")


def crate(folder, code, manifest="", name="main.rs", edition=2021):
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src" / name).write_text(code)
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "small"\nversion = "0.0.0"\nedition = "{edition}"\n{manifest}'
    )
    return folder


def answers(folder, names, *options, **variables):
    done = cargo_occlum(folder, "run", *NETWORK, *options, "--", *names, **variables)
    return dict(zip(names, done.stdout.splitlines(), strict=True))


@pytest.mark.slow
def test_the_whole_route(whole, tmp_path):
    assert answers(whole, ANSWERS) == ANSWERS

    program = whole / "target/occlum" / TRIPLE / "debug/whole"
    report = verify(program.read_bytes())
    assert (report.approved, report.profile, report.policy_version) == (True, "gs", 1)
    assert loader.run(loader.sign(program), "panics").stdout == b"negative [1, 2]\n"

    (tmp_path / "outside").write_text("seen")
    reach = [f"read={tmp_path}/outside", "sockets=127.0.0.1:0"]
    assert cargo_occlum(whole, "run", *reach).stdout == "NotFound\nPermissionDenied\n"
    granted = cargo_occlum(whole, "run", "--dir", "..:ro", *NETWORK, *reach)
    assert granted.stdout == "seen\nover TCP\n"
    assert "Compiling" not in granted.stderr

    library = whole / "src/lib.rs"
    library.write_text(library.read_text().replace('"first"', '"second"'))
    assert cargo_occlum(whole, "run", "version").stdout == "second\n"
    assert list(whole.glob("target/**/deps/*.s")) == []

    tested = cargo_occlum(whole, "test", "--lib", "--", "--include-ignored", status=101).stdout
    assert "2 passed; 1 failed" in tested and "tests::fails ... FAILED" in tested
    assert "1 passed; 0 failed" in cargo_occlum(whole, "test", "--doc").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a command"),
        (["publish"], "unknown command 'publish'"),
        (["run", "--dir"], "--dir needs a value"),
        (["run", "--listen", "--", "x"], "--listen needs a value"),
        (["build", "--dir=."], "--dir is for run, test and bench"),
        (["build", "--sandbox", "sgx"], "unknown sandbox profile 'sgx'"),
        (["build", "--target=wasm32-wasip1"], "leave --target out"),
        (["build", "--manifest-path", "none/Cargo.toml"], "none/Cargo.toml` does not exist"),
    ],
)
def test_a_bad_command_line_is_named(arguments, message, tmp_path):
    said = cargo_occlum(tmp_path, *arguments, status=1).stderr
    assert message in said and "Traceback" not in said


def test_help_and_version_need_no_crate(tmp_path):
    assert "--sandbox" in cargo_occlum(tmp_path, "run", "--help").stdout
    assert cargo_occlum(tmp_path, "--version").stdout.startswith("cargo-occlum ")


@pytest.mark.parametrize(
    ("release", "variable", "message"),
    [
        ("1.99.0", "", "run `rustup component add rust-src`"),
        ("1.99.0", "/nowhere", "$RUST_SRC_PATH names /nowhere"),
        ("1.84.1", "", "needs Rust 1.85 or later, and rustc is 1.84.1"),
    ],
)
def test_what_is_missing_is_named(release, variable, message, tmp_path):
    rustc = tmp_path / "rustc"
    rustc.write_text(
        f'#!/bin/sh\nif [ "$1" = -vV ]; then echo "release: {release}"; else echo "$PWD"; fi\n'
    )
    rustc.chmod(0o755)
    variables = {"RUSTC": rustc, "RUST_SRC_PATH": variable, "OCCLUM_CC_CACHE": tmp_path / "cache"}
    done = cargo_occlum(tmp_path, "build", "--target-dir=out", status=1, **variables)
    assert message in done.stderr
    assert os.listdir(tmp_path) == ["rustc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        (["--release"], []),
        (["--profile=thin"], []),
        (["--profile=small"], ["panics", "backtrace"]),
        (["--release", "--sandbox=mpx"], []),
    ],
    ids=["release", "thin-lto", "fat-lto-abort", "mpx"],
)
def test_each_profile(whole, options, left_out):
    wanted = {name: answer for name, answer in ANSWERS.items() if name not in left_out}
    assert answers(whole, wanted, *options) == wanted


@pytest.mark.slow
def test_a_stack_overflow_is_reported(whole):
    done = cargo_occlum(whole, "run", "overflow", status=-signal.SIGABRT)
    assert "has overflowed its stack" in done.stderr


@pytest.mark.slow
def test_the_users_flags_stay_and_native_means_what_the_policy_has(tmp_path):
    code = 'fn main() { println!("{:?}", [cfg!(mine), cfg!(target_feature = "avx512f")]) }'
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(
        '[build]\nrustflags = ["--cfg", "mine", "-Ctarget-cpu=native"]\n'
        f'[target.{TRIPLE}]\nlinker = "musl-gcc"\nrunner = "false"\n'
    )
    assert cargo_occlum(crate(tmp_path, code), "run").stdout == "[true, false]\n"
    for flag in ("-Ctarget-cpu=skylake-avx512", "-Ctarget-feature=+gfni"):
        refused = cargo_occlum(tmp_path, "build", status=101, RUSTFLAGS=flag).stderr
        assert f"{flag} lets rustc use" in refused
    cargo_occlum(tmp_path, "check", RUSTFLAGS="-Ctarget-cpu=skylake")


@pytest.mark.slow
def test_crates_and_doctests_stay_on_stable(tmp_path):
    code = """
/// ```compile_fail
/// #![feature(never_type)]
/// fn main() {}
/// ```
/// ```
/// assert_eq!(small::one(), 1);
/// ```
/// ```should_panic
/// assert_eq!(small::one(), 2);
/// ```
pub fn one() -> u8 { 1 }
"""
    said = cargo_occlum(crate(tmp_path, code, name="lib.rs", edition=2024), "test", "--doc").stdout
    assert said.count(" ... ok") == 3
    crate(tmp_path, "#![feature(never_type)]", name="lib.rs")
    assert "E0554" in cargo_occlum(tmp_path, "build", status=101).stderr


@pytest.mark.slow
def test_assembly_is_rewritten_or_refused_by_line(tmp_path):
    code = """
std::arch::global_asm!(".globl twice", "twice: lea rax, [rdi+rdi]", "ret");
extern "C" { fn twice(value: u64) -> u64; }
fn main() {
    let pid: u32;
    unsafe { std::arch::asm!("%s", inout("eax") 39 => pid, out("rcx") _, out("r11") _) };
    println!("{} {}", unsafe { twice(21) }, pid == std::process::id());
}
"""
    assert cargo_occlum(crate(tmp_path, code % "syscall"), "run").stdout == "42 true\n"
    refused = cargo_occlum(crate(tmp_path, code % "push ax; pop ax"), "build", status=101).stderr
    assert "src/main.rs:6: " in refused
    refused = cargo_occlum(tmp_path, "build", "--release", status=101).stderr
    assert "the crate small: " in refused and "debug information names the line" in refused


@pytest.mark.slow
def test_a_static_library_links_into_c(tmp_path):
    code = """
#[no_mangle]
pub extern "C" fn digits(value: u32) -> usize {
    std::panic::catch_unwind(|| (100 / value).to_string().len()).unwrap_or(9)
}
"""
    manifest = '[lib]\ncrate-type = ["staticlib", "cdylib"]\n'
    cargo_occlum(crate(tmp_path, code, manifest, "lib.rs"), "build", "--release")
    (tmp_path / "main.c").write_text(
        "unsigned long digits(unsigned); int main(void) { return digits(1) * 10 + digits(0); }"
    )
    files = [tmp_path / "main.c", tmp_path / "target/occlum" / TRIPLE / "release/libsmall.a"]
    program = compile_files(files, tmp_path / "main.elf", flags=["-lunwind", "-Wl,--gc-sections"])
    assert loader.run(loader.sign(approved(program))).returncode == 39


@pytest.mark.slow
def test_a_cxx_dependency(tmp_path):
    code = 'extern "C" { fn parsed() -> i32; } fn main() { println!("{}", unsafe { parsed() }) }'
    crate(tmp_path, code, '[build-dependencies]\ncc = "=1.1.10"\n')
    (tmp_path / "build.rs").write_text(
        'fn main() { cc::Build::new().cpp(true).file("parsed.cc").compile("parsed") }'
    )
    (tmp_path / "parsed.cc").write_text(
        '#include <stdexcept>\n#include <string>\nextern "C" int parsed() {\n'
        'try { return std::stoi("x"); } catch (const std::invalid_argument &) { return 7; } }'
    )
    assert cargo_occlum(tmp_path, "run").stdout == "7\n"


@pytest.mark.slow
def test_the_sample(tmp_path):
    sample = shutil.copytree(loader.ROOT / "samples/hello-rust", tmp_path / "sample")
    assert cargo_occlum(sample, "run", "--", "reader").stdout == "Hello, reader, from Rust!\n"
    subprocess.run(["cargo", "check", "--quiet"], cwd=sample, check=True)
    cargo_occlum(sample, "clean")
    assert (sample / "target/debug").exists() and not (sample / "target/occlum").exists()
