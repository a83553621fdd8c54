"""How `--remote` connects: retries, proxies, certificates, and where the token goes."""

import base64
import ssl
import subprocess

import pytest

from occlum_verify.cli.verify import _connection
from occlum_verify.cli.verify._connection import Connection, RemoteError
from tests.service.harness import TOKEN, approved
from tests.service.scripted import answer_about, scripted_fixture, serving  # noqa: F401

FAR = "127.1"  # this machine, by a name that the client does not take for loopback


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", TOKEN)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    "url",
    ["localhost:8000", "file:///etc", "http://", "http://u:secret@h", "http://h:x", "http://[1"],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(RemoteError, match="takes a URL") as refusal:
        Connection(url)
    assert "secret" not in str(refusal.value)


def test_plain_http_beyond_loopback_gets_a_warning(capsys):
    for url, warned in [("http://a.invalid", 1), ("https://a.invalid", 0), ("http://[::1]", 0)]:
        Connection(url)  # which connects to nothing
        assert capsys.readouterr().err.count("use https://") == warned


def test_a_missing_token_is_named(monkeypatch):
    for name in _connection.TOKEN_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RemoteError, match="OCCLUM_VERIFY_TOKEN"):
        Connection("http://127.0.0.1")


def test_a_token_from_a_file_that_windows_saved(scripted, monkeypatch):
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", f"\ufeff{TOKEN}\r\n")
    scripted.answers.append(b"")
    Connection(scripted.url).request("/", {})
    assert scripted.headers[0]["Authorization"] == f"Bearer {TOKEN}"


def test_it_retries_with_back_off_and_honours_retry_after(scripted):
    data = approved()
    cut_off = (200, b"{", {"Content-Length": 100})
    scripted.answers += [None, (503, b"", {}), cut_off, (429, b"", {"Retry-After": 30})]
    scripted.answers += [(404, b"", {}), (502, b"", {}), {"id": "1", "status": "pending"}, None]
    scripted.answers += [{"status": "done", "report": answer_about(data)}]
    assert scripted.remote.check(data)[0].approved
    assert scripted.sleeps[0] < scripted.sleeps[1] < 2 and scripted.sleeps[2] >= 30
    assert scripted.bodies[5] == scripted.bodies[6] == data
    assert scripted.asked[-1] == scripted.asked[-2] == "/v1/jobs/1?wait=20"


@pytest.mark.parametrize(
    ("answer", "message", "tries", "seconds"),
    [
        (None, "cannot reach .*: Remote end closed", 7, 15),
        ((200, b"{", {"Content-Length": 9}), "cannot reach .*IncompleteRead", 7, 15),
        ((503, {"detail": "no queue"}, {}), "503: no queue", 7, 15),
        ((503, b"", {"Retry-After": "soon"}), "503", 7, 15),
        ((503, b"", {"Retry-After": 86400}), "503", 7, 6 * 120 + 15),
        ((429, b"", {"Retry-After": 100}), "429", 6, 507),
        ((429, b"", {"Retry-After": 1000}), "429", 1, 0),
        ((413, b"", {"Retry-After": 1}), "413", 1, 0),
        ((403, b"<html>", {}), "403: Forbidden", 1, 0),
        ((302, b"", {"Location": "/elsewhere"}), "302.*not followed", 1, 0),
        ((307, b"", {"Location": "/elsewhere"}), "307.*not followed", 1, 0),
        ((400, {"detail": f"Bearer {TOKEN}?"}, {}), r"Bearer \[token\]\?$", 1, 0),
    ],
)
def test_it_gives_up(scripted, answer, message, tries, seconds):
    scripted.answers += [answer] * 10
    with pytest.raises(RemoteError, match=message):
        scripted.remote.check(b"")
    assert len(scripted.asked) == tries and seconds <= sum(scripted.sleeps) < seconds + 3


def test_a_busy_service_is_asked_for_ten_minutes(scripted):
    scripted.answers += [(429, b"", {})] * 100
    with pytest.raises(RemoteError, match="429"):
        scripted.remote.check(b"")
    assert 600 <= sum(scripted.sleeps) < 620


def test_an_answer_past_the_limit_is_not_read(scripted, monkeypatch):
    monkeypatch.setattr(_connection, "_MAX_ANSWER", 10)
    scripted.answers += [bytes(10), bytes(11)]
    assert Connection(scripted.url).request("/", {}) == bytes(10)
    with pytest.raises(RemoteError, match="too long"):
        Connection(scripted.url).request("/", {})


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_is_used_but_not_for_loopback_or_no_proxy(scripted, monkeypatch, scheme):
    monkeypatch.setenv("http_proxy", f"{scheme}me:p%40ss@127.0.0.1:{scripted.port}")
    with serving() as service:
        far = f"http://{FAR}:{service.port}"
        scripted.answers += [b"proxy"]
        service.answers += [b"direct"] * 2
        assert Connection(far).request("/v1/keys", {}) == b"proxy"
        assert Connection(service.url).request("/", {}) == b"direct"
        monkeypatch.setenv("no_proxy", f"other.invalid, {FAR}")
        assert Connection(far).request("/", {}) == b"direct"
    assert scripted.asked == [f"{far}/v1/keys"]
    login = base64.b64encode(b"me:p@ss").decode()
    assert scripted.headers[0]["Proxy-Authorization"] == f"Basic {login}"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_proxy_of_an_https_service_never_sees_the_token(scripted, monkeypatch, scheme):
    monkeypatch.setenv("https_proxy", f"{scheme}://me:hidden@127.0.0.1:{scripted.port}")
    scripted.answers += [(403, b"", {})] * 7
    with pytest.raises(RemoteError, match=r"through the proxy: .*403") as refusal:
        Connection(f"https://{FAR}:{scripted.port}").request("/", {})
    assert scripted.asked[0] == f"{FAR}:{scripted.port}" and "hidden" not in str(refusal.value)
    assert not any(TOKEN in str(headers) for headers in scripted.headers)


@pytest.mark.parametrize("proxy", ["socks5://me:hidden@127.0.0.1", "http://me:hidden@127.0.0.1:x"])
def test_an_unusable_proxy_is_named_without_its_password(monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(RemoteError, match=r"^\$https_proxy is not the URL of an HTTP proxy$"):
        Connection(f"https://{FAR}")


def test_a_certificate_must_be_trusted_and_name_the_host(scripted, monkeypatch, tmp_path):
    pem = tmp_path / "tls.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", tmp_path / "tls.key"]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, tmp_path / "tls.key")
    with serving(tls) as service:
        service.answers.append(b"private")
        with pytest.raises(RemoteError, match="self-signed certificate"):
            Connection(service.url).request("/", {})
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        with pytest.raises(RemoteError, match="mismatch"):
            Connection(f"https://localhost:{service.port}").request("/", {})
        assert service.asked == scripted.sleeps == []
        assert Connection(service.url).request("/", {}) == b"private"
