"""occlum-serve's options and its refusals to start."""

import importlib.util
import socket
from pathlib import Path

import pytest

from occlum_verify.api import _main, _serve
from occlum_verify.common.version import VERSION


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command, in this process, up to the point where it would serve."""
    monkeypatch.setattr(_serve, "_prepare", lambda: None)
    monkeypatch.setenv("OCCLUM_SERVE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = _main.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_without_the_extra_it_says_how_to_install_it(run, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    for line in ("", "worker"):
        status, text = run(line)
        assert status == 2 and "pip install '.[serve]'" in text
    assert run("--version") == (0, f"occlum-serve {VERSION}\n")
    for line in ("--help", "worker --help", "token new --help"):
        status, text = run(line)
        assert status == 0 and "--data-dir" in text


def test_a_flag_beats_a_variable_which_beats_the_default(run, monkeypatch, tmp_path):
    seen = []
    monkeypatch.setattr(_serve, "serve", seen.append)
    monkeypatch.setattr(_serve, "work", seen.append)
    assert run("")[0] == 0
    for name, value in {"PORT": "1", "HOST": "::1", "KEY": "a.key", "KEEP": "2h"}.items():
        monkeypatch.setenv(f"OCCLUM_SERVE_{name}", value)
    assert run("--port 2 --max-upload 3MiB")[0] == run("--data-dir d worker")[0] == 0
    plain, tuned, worker = map(vars, seen)
    defaults = {"host": "127.0.0.1", "port": 8000, "max_queue": 1000, "rate_limit": 0, "key": None}
    assert defaults.items() <= plain.items()
    changed = {"host": "::1", "port": 2, "key": "a.key", "keep": 7200, "max_upload": 3 << 20}
    assert tuned == plain | changed
    assert worker["data_dir"] == tmp_path / "d" and "key" not in worker


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--port 70000", "0 to 65535"),
        ("--max-upload lots", "512M"),
        ("--keep 0", "7d"),
        ("--key missing.key", "missing.key"),
        ("--tls-cert missing.crt", "--tls-cert"),
        ("--tls-key a.key", "needs --tls-cert"),
        ("--port 0 --redis http://:secret@127.0.0.1", "redis://"),
        ("--port 0 --data-dir /dev/null/data", "Not a directory"),
        ("worker --key a.key", "unrecognized"),
        ("--key a.key worker", "takes no --key"),
        ("worker --workers 0", "above 0"),
        ("token list", "no store"),
        ("token new \x1b[31m", "name"),
    ],
)
def test_a_bad_option_is_named(run, line, cause):
    status, text = run(line)
    assert status == 2 and cause in text
    assert "secret" not in text and "internal error" not in text


def test_a_bad_variable_is_named(run, monkeypatch):
    monkeypatch.setenv("OCCLUM_SERVE_PORT", "http")
    assert run("") == (
        2,
        "occlum-serve: error: OCCLUM_SERVE_PORT: expected 0 to 65535, not 'http'\n",
    )


def test_a_busy_port_does_not_cost_the_first_token(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, text = run(f"--port {taken.getsockname()[1]}")
    assert status == 2 and "already in use" in text and not (tmp_path / "data").exists()


def test_a_guessable_token_is_refused_beyond_loopback(run, monkeypatch):
    monkeypatch.setenv("OCCLUM_SERVE_TOKEN", "hunter2")
    status, text = run("--host 0.0.0.0 --port 0")
    assert status == 2 and "16 characters" in text and "hunter2" not in text


def test_the_manual_has_every_option_and_route(service):
    manual = (Path(__file__).parents[2] / "docs/service.md").read_text()
    options = [f"`--{option[0]}" for option in _main._STORE + _main._WORK + _main._API]
    routes = list(service.get("/openapi.json").json()["paths"])
    assert [each for each in options + routes if each not in manual] == []
