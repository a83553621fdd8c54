"""The trust store is obeyed, and SIGHUP reloads it, the key and the certificate."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from occlum_verify.api._signing.keyring import Trust
from occlum_verify.signing import (
    check_signature,
    image_digest,
    key_id,
    load_signer,
    parse_trust,
)
from occlum_verify.verifier import VERIFIER_REVISION
from tests.service.harness import (
    Node,
    approved,
    new_certificate,
    new_key,
    problem,
    result,
    sha256,
    until,
    with_order,
)

HEADER = "occlum-trust 1\n"


def id_of(key):
    return key_id(load_signer(key).public_key).hex()


def revocations(data, key):
    """For each reason: a line that forbids this key to sign this file, and one that just misses."""
    return {
        "revokes this binary": [
            f"revoked-binary {image_digest(each).hex()}" for each in (data, approved())
        ],
        "revokes the signing key": [f"revoked-key {each}" for each in (key, "0" * len(key))],
        "min-revision": [f"min-revision {VERIFIER_REVISION + more}" for more in (1, 0)],
    }


REASONS = list(revocations(approved(), "0"))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reload")
    key, (certificate, tls_key), trust = new_key(folder), new_certificate(folder), folder / "trust"
    trust.write_text(HEADER)
    authorities = ssl.create_default_context(cafile=certificate)
    files = ("--key", key, "--trust", trust, "--tls-cert", certificate, "--tls-key", tls_key)
    node = Node(folder / "data", *files, verify=authorities)
    try:
        node.ready()
        yield SimpleNamespace(**locals())
    finally:
        node.stop()


@pytest.fixture
def site(running):
    """The running node and its files, which are put back afterwards."""
    files = [running.key, running.trust, running.certificate, running.tls_key]
    before = {path: path.read_bytes() for path in files}
    yield running
    for path, content in before.items():
        path.write_bytes(content)
    running.node.reload()


def served_certificate(site):
    with (
        socket.create_connection(("127.0.0.1", site.node.port)) as plain,
        site.authorities.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


@pytest.mark.parametrize("reason", REASONS)
def test_what_the_trust_store_forbids_is_neither_signed_nor_handed_out(site, reason, tmp_path):
    node, data = site.node, approved()
    forbids, misses = revocations(data, id_of(site.key))[reason]
    site.trust.write_text(f"{HEADER}{misses}\n")
    node.reload()
    download = result(node.post("/v1/sign", content=data))["signature"]["download"]
    in_progress = node.submit(with_order(data, hold=tmp_path / "go"), sign=True)
    audited = node.audit()

    site.trust.write_text(f"{HEADER}{forbids}\n")
    node.reload()
    (tmp_path / "go").touch()
    for answer in (node.post("/v1/sign", content=data), node.get(download)):
        assert reason in problem(answer, 409) and answer.json()["code"] == "signing-refused"
    for where in (in_progress, download.removesuffix("/files/0/signed")):
        job = node.finished(where)
        assert job["files"][0]["signing"]["state"] == "not-signed"
        assert reason in job["files"][0]["signing"]["reason"]
        assert "signature" not in job["report"]["results"][0]
    assert node.audit() == audited and forbids in node.get("/v1/keys").text

    assert result(node.post("/v1/verify", content=data))["verdict"] == "approved"
    only_this_file = "binary" in forbids
    assert node.post("/v1/sign", content=approved()).is_success == only_this_file
    assert node.get("/v1/token").json()["signing"]["available"] == only_this_file
    assert node.get("/readyz").is_success == only_this_file
    assert node.get("/readyz?scope=verify").is_success


@pytest.mark.parametrize("reason", REASONS)
def test_the_signing_command_is_not_asked_for_what_is_forbidden(parts, reason, tmp_path):
    data, asked = approved(), []
    forbids, _ = revocations(data, parts.keyring.key_id)[reason]
    (tmp_path / "trust").write_text(f"{HEADER}{forbids}\n")
    parts.keyring.trust = Trust.read(str(tmp_path / "trust"))
    public_key = parts.keyring.signer.public_key
    parts.keyring.signer = SimpleNamespace(public_key=public_key, sign=asked.append)
    [entry] = parts.submit(data, sign=True).entries
    assert entry.refused and reason in entry.error and not asked


def test_no_request_is_lost_while_the_key_and_the_certificate_change(site, tmp_path):
    node, stop, answers = site.node, threading.Event(), []

    def sign_until_stopped():
        client = node.new_token("sign")[1]
        while not stop.is_set():
            signature = result(client.post("/v1/sign", content=approved()))["signature"]
            answers.append((signature["key_id"], client.get(signature["download"]).content))

    held = with_order(approved(), hold=tmp_path / "go")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(node.post, "/v1/sign", content=held)
        clients = [pool.submit(sign_until_stopped) for _ in range(2)]
        try:
            until(lambda: node.tries(held), "a parser to begin")
            for number in range(3):
                new_key(site.folder)
                new_certificate(site.folder)
                site.authorities.load_verify_locations(site.certificate)
                node.reload()
                assert served_certificate(site) == site.certificate.read_text()
                (tmp_path / "go").touch()
                now = id_of(site.key)
                until(
                    lambda now=now: now in dict(answers) or any(each.done() for each in clients),
                    "a signature by the new key",
                )
                if number == 0:
                    assert result(waiting.result())["signature"]["key_id"] == now
        finally:
            stop.set()
            (tmp_path / "go").touch()
        for each in clients:
            each.result()
    published = parse_trust(node.get("/v1/keys").content)
    assert all(check_signature(data, published).key_id.hex() == key for key, data in answers)


@pytest.mark.parametrize("name", ["key", "trust", "tls-cert"])
@pytest.mark.parametrize("fault", ["missing", "empty", "cut off"])
def test_a_bad_file_leaves_the_old_one_in_use(site, name, fault):
    node, banned = site.node, approved()
    site.trust.write_text(f"{HEADER}revoked-binary {image_digest(banned).hex()}\n")
    node.reload()
    key, certificate = id_of(site.key), served_certificate(site)
    path = {"key": site.key, "trust": site.trust, "tls-cert": site.certificate}[name]
    whole, logged = path.read_bytes(), len(node.log)
    path.write_bytes(whole[:60] if fault == "cut off" else b"")
    if fault == "missing":
        path.unlink()
    node.reload()
    assert f"--{name} was not reloaded" in node.log[logged:] and "Traceback" not in node.log
    assert result(node.post("/v1/sign", content=approved()))["signature"]["key_id"] == key
    problem(node.post("/v1/sign", content=banned), 409)
    assert served_certificate(site) == certificate
    assert sha256(banned) not in [entry["sha256"] for entry in node.audit()]

    stale = f'occlum_reload_failed{{file="{name}"}}'
    assert node.metric(stale) == 1
    path.write_bytes(whole)
    node.reload()
    assert node.metric(stale) == 0


def test_a_stolen_key_is_revoked_and_replaced_in_one_reload(site):
    node, data = site.node, approved()
    old = result(node.post("/v1/sign", content=data))["signature"]
    site.trust.write_text(f"{HEADER}revoked-key {old['key_id']}\n")
    new_key(site.folder)
    node.reload()
    assert "revokes the signing key" in problem(node.get(old["download"]), 409)
    assert result(node.post("/v1/sign", content=data))["signature"]["key_id"] == id_of(site.key)
