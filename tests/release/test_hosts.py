"""Hosts written against a release's C headers and Rust crate."""

import re

import pytest
from elftools.elf.elffile import ELFFile

from tests.release.compare import assert_kept

STRICT = ["-Wall", "-Wextra", "-Werror"]
# The headers call these private or reserved. The size of their struct still counts.
PRIVATE = re.compile(r"occlum_trust(_entry)?\..*|occlum_image\.contents|occlum_launch\.reserved")
# Each host, and the arguments of each run with its exit status.
RUNS = {
    "hook_host": {
        "both.trust hello.signed": 0,
        "windows.trust hello-mpx.signed": 0,
        "hello.c hello.signed": 13,
        "both.trust hello.elf": 32,
        "key.trust hello.signed": 35,
        "both.trust changed.signed": 41,
    },
    "runtime_host": {"": 0},
    "host": {"release.pub hello.signed reader.signed": 0},
}


def includes(old):
    return "".join(f"#include <{path.name}>\n" for path in (old.prefix / "include").glob("*.h"))


def pkg_config(version, option):
    return version.run("pkg-config", option, "occlum-loader").stdout.split()


def compile_c(version, text, *flags):
    return version.run("gcc", *pkg_config(version, "--cflags"), *flags, "-xc", "-", input=text)


def host_source(old, stored, host):
    return (old.source / "samples" if host == "host" else stored) / f"{host}.c"


def symbols(version, path, *options):
    return set(version.run("nm", "--format=just-symbols", *options, path).stdout.split())


@pytest.mark.parametrize("headers", ["old", "new"])
@pytest.mark.parametrize("host", RUNS)
def test_a_host_does_the_same_with_mains_library(old, new, stored, tmp_path, host, headers):
    def outputs(header_version, library_version):
        program = tmp_path / host
        flags = [*pkg_config(header_version, "--cflags"), *pkg_config(library_version, "--libs")]
        new.run("gcc", *STRICT, host_source(old, stored, host), *flags, "-o", program)
        return [
            new.run(program, *words.split(), status=status, cwd=stored).stdout
            for words, status in RUNS[host].items()
        ]

    expected = outputs(old, old)
    assert all(expected)
    assert outputs({"old": old, "new": new}[headers], new) == expected


@pytest.fixture(scope="session")
def prototypes(old, tmp_path_factory):
    listing = tmp_path_factory.mktemp("prototypes") / "listing"
    compile_c(old, includes(old), "-fsyntax-only", "-aux-info", listing)
    found = re.findall(r"\*/ (extern .*?(occlum_\w+) \(.*)", listing.read_text())
    assert found
    return {name: text for text, name in found}


def test_these_hosts_call_every_function(old, stored, prototypes, tmp_path):
    called = set()
    for host in RUNS:
        compile_c(old, host_source(old, stored, host).read_text(), "-c", "-o", tmp_path / "o")
        called |= symbols(old, tmp_path / "o", "--undefined-only")
    assert prototypes.keys() <= called


def test_functions_keep_their_types(old, new, prototypes):
    uses = "".join(f"__typeof__({name}) *use_{name};\n" for name in prototypes)
    compile_c(new, includes(old) + uses + "\n".join(prototypes.values()), "-fsyntax-only", *STRICT)


def test_the_library_has_no_name_that_a_host_could_have_used(old, new, prototypes):
    names = symbols(new, new.prefix / "lib/libocclum-loader.a", "--extern-only", "--defined-only")
    assert prototypes.keys() <= names
    assert [name for name in names if not name.startswith("occlum_")] == []


def test_the_headers_still_compile_as_cxx(old, new):
    flags = [*pkg_config(new, "--cflags"), *STRICT, "-fsyntax-only"]
    new.run("clang++", *flags, "-xc++", "-", input=includes(old))


def declarations(version, text, folder):
    """Sizes, offsets and enumerators, from the compiler's debugging information."""
    path = folder / f"{version.name}.o"
    compile_c(version, text, "-g", "-fno-eliminate-unused-debug-types", "-c", "-o", path)

    def value(die, name):
        found = die.attributes.get(f"DW_AT_{name}")
        return found and (found.value.decode() if name == "name" else found.value)

    def spelling(die):
        inner = "DW_AT_type" in die.attributes and die.get_DIE_from_attribute("DW_AT_type")
        bounds = [value(child, "upper_bound") for child in die.iter_children()]
        return value(die, "name") or f"{die.tag}{bounds} {inner and spelling(inner)}"

    found = {}
    with path.open("rb") as stream:
        [unit] = ELFFile(stream).get_dwarf_info().iter_CUs()
        for die in unit.iter_DIEs():
            name = value(die, "name") or ""
            if die.tag == "DW_TAG_enumerator":
                found[name] = value(die, "const_value")
            elif die.tag == "DW_TAG_structure_type" and name.startswith("occlum_"):
                found[name] = value(die, "byte_size")
                for member in die.iter_children():
                    kind = spelling(member.get_DIE_from_attribute("DW_AT_type"))
                    offset = value(member, "data_member_location")
                    found[f"{name}.{value(member, 'name')}"] = f"{kind} at {offset}"
    return {name: value for name, value in found.items() if not PRIVATE.fullmatch(name)}


def test_structs_enumerators_and_macros_keep_their_values(old, new, tmp_path):
    defined = compile_c(old, includes(old), "-E", "-dM").stdout
    macros = re.findall(r"^#define (OCCLUM_\w+)(\(\w+\))? \S", defined, re.MULTILINE)
    values = ", ".join(f"macro_{name} = {name}{call and '(1000)'}" for name, call in macros)
    text = f"{includes(old)} enum {{ {values} }};"
    before = declarations(old, text, tmp_path)
    assert {"OCCLUM_ERR_MODIFIED", "macro_OCCLUM_PAGE_SIZE", "occlum_image.entry"} <= before.keys()
    assert_kept(before, declarations(new, text, tmp_path), free=())


def test_a_makefile_that_includes_core_mk_still_builds(new, stored, tmp_path):
    (tmp_path / "Makefile").write_text(
        f"include {new.source}/enclave-loader/core.mk\n"
        f"host: {stored}/hook_host.c $(CORE_SOURCES) $(CORE_SODIUM_SOURCES) | $(CORE_HEADERS)\n"
        "\t$(CC) $(CORE_CFLAGS) $^ $(CORE_SODIUM_LIBS) -o $@\n"
    )
    new.run("make", cwd=tmp_path)
    new.run(tmp_path / "host", "both.trust", "hello.signed", cwd=stored)


@pytest.mark.parametrize("crate", ["old", "new"])
def test_rust_written_for_the_release_builds_and_passes(old, new, stored, tmp_path, crate):
    path = {"old": old, "new": new}[crate].source / "enclave-loader/rust"
    (tmp_path / "Cargo.toml").write_text(f"""
        package = {{ name = "host", version = "0.0.0", edition = "2021" }}
        dependencies.occlum-loader = {{ path = "{path}", features = ["sodium"] }}
        test = [
            {{ name = "load", path = "{old.source}/enclave-loader/rust/tests/load.rs" }},
            {{ name = "surface", path = "{stored}/surface.rs" }},
        ]
        [workspace]
    """)
    target = {"CARGO_TARGET_DIR": tmp_path / "target"}
    output = new.run("cargo", "test", "--offline", cwd=tmp_path, env=target).stdout
    assert len(re.findall(r"test result: ok\. [1-9]", output)) == 2
