"""Scripts written for a release: every flag, the exit codes, and the fields of each report."""

import json
import os
import re
import shutil
import tomllib
from xml.etree import ElementTree

import pytest
import yaml

from tests.release import service
from tests.release.compare import assert_kept
from tests.release.releases import FIRST, LATEST

TRUST = "--trust release.pub"
# An exit status, then a shell line. A `?` before it compares the output as it is.
SCRIPTS = f"""
0 occlum-verify hello.elf hello-mpx.elf --format json
0 occlum-verify - --format=json <hello.elf
0 mkdir d; cp hello.elf *.signed d; occlum-verify d --jobs 1 --format json
0 occlum-verify --require-profile gs -j 2 --color never --format text -- hello.elf
1 occlum-verify hello.elf --require-profile mpx --format json
1 occlum-verify wipe.elf hello.c /bin/sh --format json
2 occlum-verify wipe.elf absent hello.elf --format json
2 occlum-verify --format json
2 occlum-verify --no-such-flag hello.elf
1 occlum-verify wipe.elf hello.elf --format sarif
2 occlum-verify absent --format sarif
2 occlum-verify wipe.elf hello.elf absent --format junit
1 occlum-verify wipe.elf --format github
1 for s in json sarif xml txt; do occlum-verify wipe.elf --all --color always --report r.$s; done
0 occlum-verify hello.elf --report - --format json --color auto
0 occlum-verify --explain unproven-access
2 occlum-verify --explain no-such-rule
0 occlum-cc --no-rewrite -nostdlib stop.s -o stop; occlum-verify stop --cross-check --format json
0 occlum-verify hello.elf --sign release.key --format json; occlum-load {TRUST} hello.elf >&2
0 mkdir d; occlum-verify hello.elf status.elf --sign release.key --output d --attest d --format json
0 occlum-verify hello.elf --sign release.key --public-key release.pub --detached --format json
1 occlum-verify wipe.elf --sign release.key -o out --format json
2 occlum-verify hello.elf --sign release.key --trust other.pub -o out --format json
2 occlum-verify hello.elf --sign absent.key --format json
0 occlum-verify stripped.elf --attach hello.sig {TRUST} --format json
0 occlum-verify stripped.elf --check-signature {TRUST} --signature hello.sig --format json
1 occlum-verify hello.elf hello.signed --check-signature {TRUST} --format sarif
1 occlum-verify hello.elf hello.signed --check-signature {TRUST} --format junit
2 occlum-verify hello.signed --check-signature --trust hello.c --format json
0 occlum-inspect hello.signed --color auto
0 occlum-inspect - --function main --color never <hello.elf
0 occlum-inspect wipe.elf --cfg 0x10 | dot -Tsvg -o start.svg
0 occlum-inspect wipe.elf --html page.html --color always
2 occlum-inspect hello.elf --function absent
0 occlum-key new a; OCCLUM_KEY_PASSPHRASE=secret occlum-key new b --encrypt; grep -q ENCRYPTED b.key
2 occlum-key new release
0 occlum-key show release.key release.pub joined.trust hello.signed hello.sig
2 occlum-key show hello.c
0 ?occlum-key add t release.pub other.pub --comment why >&2; grep -v '^#' t
0 ?occlum-key revoke both.trust --key other.pub --binary hello.sig --comment x >&2; cat both.trust
0 ?occlum-key revoke both.trust --below-revision 7 >&2; cat both.trust
7 ?occlum-run --env WORD=a --dir .:/d --memory 64M --stack 1M --trace status.c -- 7 /d/passphrase
0 ?occlum-run --profile mpx --memory 64M --color never hello.c -- reader
0 ?occlum-run --profile gs --color auto --listen 127.0.0.1:1 --connect 127.0.0.1:1 hello.elf
126 occlum-run --color always wipe.elf
125 occlum-run absent.c
0 grep -q CMAKE_C_COMPILER "$(occlum-run --print-cmake-toolchain)"
7 ?occlum-load {TRUST} --env WORD=a --env WORD=b --dir .:/d:ro --trace status.signed 7 /d/passphrase
99 occlum-load {TRUST} status.signed 0 $PWD/passphrase
0 ?occlum-load {TRUST} --dir $PWD status.signed 0 $PWD/passphrase
0 ?occlum-load {TRUST} --memory 64M --total-memory 1g --stack 512K hello.signed --help
0 ?occlum-load {TRUST} --max-processes 1 --max-threads 1 --max-descriptors 3 hello.signed
0 ?occlum-load {TRUST} --listen 127.0.0.1:1 --connect '[::1]:1' hello.signed
134 occlum-load {TRUST} status.signed -1
126 occlum-load {TRUST} hello.elf
125 occlum-load --trust absent hello.signed
125 occlum-load hello.signed
0 occlum-cc --profile=mpx --no-check-elimination -c hello.c; occlum-cc -S hello.c
0 echo '-E -DX=1 -MD -MF deps hello.c -o hello.i' >words; occlum-cc @words
0 occlum-cc -flto -static -pie -no-pie -fPIC -fno-plt -rdynamic -s hello.c -lm; occlum-verify a.out
0 occlum-cc -xc - -Wl,--gc-sections,-z,now,-Map=map -pthread -ldl <hello.c; occlum-verify a.out
0 ?occlum-cc -dumpmachine
0 occlum-cc -E hello.c -o hello.i; occlum-cc -c hello.i
1 occlum-cc absent.c
0 occlum-serve token new a --scope verify --scope sign --data-dir $D | grep -q ^ocv_
0 export OCCLUM_SERVE_DATA_DIR=$D; occlum-serve token new a; occlum-serve token list | grep -w valid
2 occlum-serve token --data-dir $D new a; occlum-serve token revoke absent --data-dir $D
2 occlum-serve token list --data-dir $D
2 occlum-serve --port none
""".strip().splitlines()
# What the first release lacks.
LATER_SCRIPTS = [
    "0 export OCCLUM_SERVE_DATA_DIR=$D; occlum-serve token new a --queue-quota 1 --storage-quota 1M"
    " && occlum-serve token quota $(occlum-serve token list | awk 'NR == 2 {print $1}')"
    " --queue-quota 2 --storage-quota 0"
]


def fields(element):
    return {
        "tag": element.tag,
        **{name: value for name, value in element.items() if name not in ("time", "timestamp")},
        "children": {
            tag: [fields(child) for child in element.findall(tag)]
            for tag in {child.tag for child in element}
        },
    }


def for_programs(text):
    """What a program could read of an output."""
    if text.startswith("{"):
        return json.loads(text)
    if text.startswith("<?xml"):
        return fields(ElementTree.fromstring(text))
    annotations = re.findall(r"^::(\w+) (.*?)::", text, re.MULTILINE)
    return [[kind, dict(p.split("=", 1) for p in rest.split(","))] for kind, rest in annotations]


def outcome(version, stored, tmp_path, script, env=None):
    """Both versions run at one path, which reports may quote."""
    status, line = script.split(" ", 1)
    folder = shutil.copytree(stored, tmp_path / "work")
    output = version.run(
        *("bash", "-o", "pipefail", "-c", line.removeprefix("?")),
        status=int(status),
        cwd=folder,
        env={"D": tmp_path / version.name} | (env or {}),
    ).stdout
    written = {
        str(path.relative_to(folder)): path.suffix in (".json", ".sarif", ".xml")
        and for_programs(path.read_text())
        for path in folder.rglob("*")
        if not (stored / path.relative_to(folder)).exists()
    }
    shutil.rmtree(folder)
    return {"output": output if line.startswith("?") else for_programs(output), "files": written}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gives_the_same(old, new, stored, tmp_path, script):
    assert_kept(*(outcome(version, stored, tmp_path, script) for version in (old, new)))


@pytest.mark.parametrize("old", [LATEST], indirect=True)
@pytest.mark.parametrize("script", LATER_SCRIPTS)
def test_a_later_script_gives_the_same(old, new, stored, tmp_path, script):
    assert_kept(*(outcome(version, stored, tmp_path, script) for version in (old, new)))


def helps(version, *command):
    """The help of a command, and of each beneath it."""
    text = version.run(*command, "--help").stdout
    yield command, text
    listed = re.search(r"^  (?:COMMAND|\{[a-z,]+\})\n((?:    .*\n)+)", text, re.MULTILINE)
    for name in re.findall(r"^    ([a-z]+)\b", listed[1] if listed else "", re.MULTILINE):
        yield from helps(version, *command, name)


def flags(text):
    """Each flag that a help lists, and `FLAG CHOICE` for each of its choices."""
    for entry in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        for flag, choices in re.findall(r"(?<![\w-])(--?[A-Za-z][\w-]*)(?: \{(.*?)\})?", entry):
            yield flag
            yield from (f"{flag} {choice}" for choice in choices.split(",") if choice)


@pytest.fixture(scope="session")
def commands(old):
    project = tomllib.loads((old.source / "pyproject.toml").read_text())["project"]
    found = dict(pair for name in [*project["scripts"], "occlum-load"] for pair in helps(old, name))
    assert ("occlum-serve", "token", "revoke") in found
    return {command: set(flags(text)) for command, text in found.items()}


def test_every_command_and_flag_is_still_in_the_help(new, commands):
    for command, released in commands.items():
        assert released - set(flags(new.run(*command, "--help").stdout)) == set(), command
        if len(command) == 1:
            assert new.run(*command, "--version").stdout.startswith(f"{command[0]} ")


def test_this_suite_uses_every_flag_of_the_release(commands):
    lines = [*SCRIPTS, *LATER_SCRIPTS, *service.COMMAND_LINES]
    for command, released in commands.items():
        used = " ".join(re.sub("[=;)]", " ", x) for x in lines if " ".join(command[:2]) in x)
        unused = {flag for flag in released if f" {flag} " not in f"{used} "}
        assert unused <= {"-h", "--help", "--version"}, command


def test_every_rule_keeps_its_name(old, new):
    path = old.source / (
        "verifier/_explain/rules.toml" if old.name == FIRST else "explain/rules.toml"
    )
    rules = tomllib.loads(path.read_text())
    assert "unproven-access" in rules
    assert set(rules) - set(new.run("occlum-verify", "--explain").stdout.split()) == set()


def action(version):
    return yaml.safe_load((version.source / "action.yml").read_text())


def test_the_action_keeps_its_inputs_and_requires_no_more(old, new):
    before, after = action(old)["inputs"], action(new)["inputs"]
    assert_kept(before, after)
    assert [name for name in after.keys() - before.keys() if after[name].get("required")] == []


@pytest.mark.parametrize(
    "status, inputs",
    [
        (1, {"files": "hello.elf\nwi*.elf"}),
        (1, {"files": "hello.elf", "require-profile": "mpx", "report": "report.sarif"}),
        (0, {"files": "hello*.elf", "signing-key": "release.key", "output": "signed/"}),
    ],
)
def test_the_action_does_the_same(old, new, stored, tmp_path, status, inputs):
    def ran(version):
        definition = action(version)
        values = {name: entry.get("default") for name, entry in definition["inputs"].items()}
        values |= inputs
        if values["signing-key"]:
            values["signing-key"] = (stored / values["signing-key"]).read_text()
        [step] = [step for step in definition["runs"]["steps"] if step["name"] == "Verify"]
        env = {
            name: re.sub(r"\$\{\{ inputs\.(\S+) \}\}", lambda found: values[found[1]], text)
            for name, text in step["env"].items()
        }
        env |= {"GITHUB_ACTION_PATH": version.source, "GITHUB_OUTPUT": os.devnull}
        return outcome(version, stored, tmp_path, f"{status} set -e\n{step['run']}", env)

    before = ran(old)
    assert before["output"] or before["files"]
    assert_kept(before, ran(new))


def test_the_extras_keep_their_names(old, new):
    def extras(version):
        project = tomllib.loads((version.source / "pyproject.toml").read_text())["project"]
        return {project["name"], *project["optional-dependencies"]}

    assert extras(old) <= extras(new)
