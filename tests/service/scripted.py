"""A server on loopback that gives prepared answers, for the tests of `--remote`."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from occlum_verify.cli.verify import _connection, _remote
from occlum_verify.reports import Result, to_json
from occlum_verify.verifier import verify
from tests.service.harness import TOKEN, sha256


@contextmanager
def serving(tls=None):
    """An answer is a body, or (status, body, headers), None to hang up, or a function for one."""
    script = SimpleNamespace(answers=[], asked=[], headers=[], bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            script.asked.append(self.path)
            script.headers.append(self.headers)
            answer = script.answers.pop(0)
            if (answer := answer() if callable(answer) else answer) is not None:
                status, body, headers = answer if isinstance(answer, tuple) else (200, answer, {})
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_CONNECT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        script.port = server.server_port
        script.url = f"http{'s' if tls else ''}://127.0.0.1:{script.port}"
        try:
            yield script
        finally:
            server.shutdown()


@pytest.fixture(name="scripted")
def scripted_fixture(monkeypatch):
    """Such a server, its client, and a clock that moves only by sleeping."""
    sleeps = []
    clock = SimpleNamespace(sleep=sleeps.append, monotonic=lambda: sum(sleeps))
    for module in (_remote, _connection, _connection.urllib3.util.retry):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", TOKEN)
    with serving() as script:
        script.sleeps, script.remote = sleeps, _remote.Remote(script.url)
        yield script


def answer_about(data, report=None, error=None, **extra):
    report = verify(data) if report is None else report
    extra = {"sha256": sha256(data), **extra}
    return to_json([Result(path="upload", report=report, error=error, extra=extra)])
