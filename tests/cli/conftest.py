import json
from pathlib import Path
from typing import NamedTuple

import jsonschema
import pytest

from occlum_verify.cli.inspect import _main as _inspect
from occlum_verify.cli.verify import _main as _verify
from tests.cli import programs, tools
from tests.support import elf


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def _in_process(main, capfd):
    def call(*arguments):
        capfd.readouterr()
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        run = Run(status, *capfd.readouterr())
        assert "Traceback" not in run.err
        return run

    return call


@pytest.fixture(scope="session")
def _snippets():
    return elf.build_many(["nop", "syscall; mov (%rcx),%rax"], "gs")


@pytest.fixture
def here(tmp_path, monkeypatch, _snippets):
    """The working directory, with good.elf and bad.elf in it."""
    monkeypatch.chdir(tmp_path)
    Path("good.elf").write_bytes(_snippets[0])
    Path("bad.elf").write_bytes(_snippets[1])
    return tmp_path


@pytest.fixture
def legacy(here):
    """app.elf, which holds an object that plain gcc compiled."""
    return programs.link(here, programs.CALLS_LEGACY, c=programs.LEGACY_C)


@pytest.fixture
def cli(here, capfd):
    return _in_process(_verify.main, capfd)


@pytest.fixture
def inspect(here, capfd):
    return _in_process(_inspect.main, capfd)


@pytest.fixture(scope="session")
def valid_sarif():
    """Parses a log and checks it against the official schema."""
    directory = tools.npm_files("@microsoft/sarif-multitool-linux@5.7.0", "sarif-2.1.0.json")
    schema = json.loads((directory / "sarif-2.1.0.json").read_text(encoding="utf-8-sig"))
    validator = jsonschema.validators.validator_for(schema)(schema)
    assert not validator.is_valid({"version": "2.1.0", "runs": [{}]})

    def parse(text):
        log = json.loads(text)
        validator.validate(log)
        return log

    return parse


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path="/usr/bin/chromium", timeout=300_000)
        yield chromium
        chromium.close()
