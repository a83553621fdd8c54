"""Runs the commands in README.md and docs/.

A ```console block is run; other blocks are not. Its lines that start with `$ ` are commands, which
may continue after a backslash. A command must exit with 0, or with N if it ends in `# exit N`.
Other lines must appear in its output, in order, with `...` standing for anything.

A page is one bash session, in a fresh directory that holds samples/ and hello.c.
`<!-- file: NAME -->` before a block writes the block to NAME, and `<!-- setup: COMMAND -->` runs a
command that the page does not show.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from occlum_verify.cli import _run
from occlum_verify.cli.inspect import _main as _inspect
from occlum_verify.cli.verify import _main as _verify
from tests.cli import tools

PIECE = re.compile(
    r"^ *<!-- setup: (?P<setup>.*?) -->$"
    r"|^(?: *<!-- file: (?P<file>\S+) -->\n+)?(?P<indent> *)```(?P<kind>\w*)\n(?P<body>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
END = "--- the command ended with status "


@dataclass
class Command:
    text: str
    output: list[str] = field(default_factory=list)

    @property
    def status(self):
        found = re.search(r"# exit (\d+)", self.text)
        return int(found[1]) if found else 0


def commands_of(page):
    commands = []
    for piece in PIECE.finditer(page):
        if piece["setup"]:
            commands.append(Command(piece["setup"]))
            continue
        lines = [line.removeprefix(piece["indent"]) for line in piece["body"].splitlines()]
        if piece["file"]:
            commands.append(Command(f"printf '%s\\n' {shlex.join(lines)} > {piece['file']}"))
        elif piece["kind"] == "console":
            assert lines[0].startswith("$ "), f"a console block starts with a command: {lines[0]}"
            for line in lines:
                if line.startswith("$ "):
                    commands.append(Command(line[2:]))
                elif commands[-1].text.endswith("\\"):
                    commands[-1].text += "\n" + line
                elif line.strip() not in ("", "..."):
                    commands[-1].output.append(line)
    return commands


def run_page(page, directory):
    commands = commands_of(page)
    shutil.copytree(tools.ROOT / "samples", directory / "samples")
    shutil.copy(directory / "samples" / "hello.c", directory)
    script = "".join(f'{command.text}\necho "{END}$?"\n' for command in commands)
    log = directory.with_name(directory.name + ".log")
    with log.open("w") as stream:
        session = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=directory,
            env=tools.environment(loader=True),
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        session.wait(1800)
    finally:  # whatever the page left running in the background
        with suppress(ProcessLookupError):
            os.killpg(session.pid, signal.SIGKILL)
    transcript = log.read_text(errors="replace")
    results = re.findall(f"(.*?){END}(\\d+)\n", transcript, re.DOTALL)
    assert len(results) == len(commands), f"the session ended early:\n{transcript}"
    for command, (output, status) in zip(commands, results, strict=True):
        shown = f"$ {command.text}\n{output}"
        assert int(status) == command.status, f"exit status {status} from\n{shown}"
        remaining = iter(output.splitlines())
        for expected in command.output:
            pattern = ".*".join(map(re.escape, expected.strip().split("...")))
            found = any(re.fullmatch(pattern, line.strip()) for line in remaining)
            assert found, f"missing line: {expected}\n{shown}"


TUTORIAL = tools.ROOT / "docs/tutorial.md"  # slow, so tests/loader/real/test_tutorial.py runs it
PAGES = [*tools.ROOT.glob("README.md"), *sorted({*tools.ROOT.glob("docs/*.md")} - {TUTORIAL})]


@pytest.mark.parametrize(
    "page", [each for each in PAGES if "```console" in each.read_text()], ids=lambda each: each.name
)
def test_the_commands_on_a_page(page, tmp_path):
    run_page(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("$ false", "exit status 1"),
        ("$ true  # exit 1", "exit status 0"),
        ("$ echo one; echo two\ntwo\none", "missing line: one"),
        ("$ exit\n$ true", "ended early"),
    ],
)
def test_a_page_that_is_wrong_fails(block, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        run_page(f"```console\n{block}\n```\n", tmp_path)


@pytest.mark.parametrize("command", [_verify, _inspect, _run], ids=lambda each: each.NAME)
def test_every_option_is_documented(command):
    manual = (tools.ROOT / "docs" / "cli.md").read_text()
    options = re.findall(r"^  (?:-\w.*?, )?(--[\w-]+)", command.build_parser().format_help(), re.M)
    assert len(options) > 5 and [each for each in options if each not in manual] == []
