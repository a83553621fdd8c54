"""The routes, the metrics, and each version's `--remote` against the other's service."""

import hashlib
import json
import re
import shutil
import ssl

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.release import service
from tests.release.compare import FREE, assert_kept, losses

VARYING = FREE | {"id", "created", "block", "download", "location", "next"}
INFORMATIVE = {"description", "summary", "title", "example", "examples"}


@pytest.fixture(scope="module")
def clients(old, new, stored, tmp_path_factory):
    first, second = (shutil.copytree(stored, tmp_path_factory.mktemp("s") / "s") for _ in range(2))
    with service.serving(old, first) as before, service.serving(new, second) as after:
        yield before, after


def conversation(client, stored):
    """Asks each route, well and badly, and returns what a client could rely on."""
    answers = {}

    def ask(name, status, path, file=None, **options):
        if file:
            options["content"] = (stored / file).read_bytes()
        sends = "content" in options or "files" in options
        response = client.request("POST" if sends else "GET", path, **options)
        assert response.status_code == status, f"{name}: {response.text}"
        kind = response.headers["content-type"]
        answers[name] = {
            "type": kind,
            "body": response.json() if "json" in kind else None,
            **{h: True for h in ("location", "www-authenticate") if h in response.headers},
        }
        return response

    digest = hashlib.sha256((stored / "hello.elf").read_bytes()).hexdigest()
    form = [("file", (name, (stored / name).read_bytes())) for name in ("hello.elf", "wipe.elf")]
    ask("approved", 200, "/v1/verify?name=a.elf", "hello.elf")
    ask("pinned", 200, "/v1/verify?require_profile=mpx", "hello.elf")
    ask("form", 200, "/v1/verify", files=form)
    ask("signed", 200, "/v1/sign", "hello.elf")
    ask("not signed", 200, "/v1/sign", "wipe.elf")
    started = client.post("/v1/jobs?sign=true", files=form)
    assert started.status_code == 202
    job = started.headers["location"]
    service.finished(client, job)
    ask("job", 200, job)
    ask("jobs", 200, "/v1/jobs?limit=1")
    for query in ("", "format=sarif", "format=html&file=1", "file=1&wait=1"):
        ask(f"report {query}", 200, f"{job}/report?{query}")
    ask("download", 200, f"{job}/files/0/signed")
    ask("no download", 404, f"{job}/files/1/signed")
    ask("result", 200, f"/v1/results/{digest}?name=b.elf")
    ask("no result", 404, f"/v1/results/{'0' * 64}")
    ask("no job", 404, f"/v1/jobs/{'0' * 32}")
    ask("no token", 401, "/v1/verify", "hello.elf", headers=service.bearer("wrong"))
    ask("bad option", 400, "/v1/verify?require_profile=other", "hello.elf")
    ask("compressed", 415, "/v1/verify", "hello.elf", headers={"Content-Encoding": "gzip"})
    for path in ("/", "/docs", "/healthz", "/readyz", "/v1/keys"):
        ask(path, 200, path, headers={"Authorization": ""})
    answers["keys"] = re.sub(r"#.*", "", client.get("/v1/keys").text).split()
    metrics = client.get("/metrics", headers={"Authorization": ""}).text
    answers["metrics"] = {
        f"{family.type} {sample.name}": {
            str({k: v for k, v in sorted(sample.labels.items()) if k != "le"}): True
            for sample in family.samples
        }
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    return answers


def test_routes_and_metrics_answer_the_same(clients, stored):
    before, after = (conversation(client, stored) for client in clients)
    assert "counter occlum_signatures_total" in before["metrics"]
    assert_kept(before, after, VARYING)


def resolved(document, value, key=None):
    """Follows references, drops prose, and turns lists whose order is free into dictionaries."""
    if isinstance(value, dict) and "$ref" in value:
        target = document
        for step in value["$ref"].split("/")[1:]:
            target = target[step]
        return resolved(document, target, key)
    if isinstance(value, dict):
        dropped = () if key == "properties" else INFORMATIVE
        return {k: resolved(document, v, k) for k, v in value.items() if k not in dropped}
    if key == "parameters":
        return {f"{p['in']} {p['name']}": resolved(document, p) for p in value}
    if key in ("enum", "required") and isinstance(value, list):
        return dict.fromkeys(map(str, value), True)
    return [resolved(document, item) for item in value] if isinstance(value, list) else value


def test_the_openapi_document_of_the_release_is_part_of_mains(clients):
    documents = [client.get("/openapi.json").raise_for_status().json() for client in clients]
    before, after = (resolved(document, document["paths"]) for document in documents)
    assert "post" in before["/v1/verify"]
    assert list(losses(before, after, free=())) == []
    for path, operations in before.items():
        for method, operation in operations.items():
            for name, parameter in after[path][method].get("parameters", {}).items():
                assert name in operation.get("parameters", {}) or not parameter["required"], name


def remote(version, client, work, options, status=0, **env):
    env |= {"URL": client.base_url, "OCCLUM_VERIFY_TOKEN": service.TOKEN, "no_proxy": "*"}
    line = f"{service.REMOTE} --format json {options}"
    return json.loads(version.run("bash", "-c", line, status=status, cwd=work, env=env).stdout)


def use_remotely(version, client, old, work, expected):
    assert_kept(expected, remote(version, client, work, "hello.elf wipe.elf", status=1))
    remote(version, client, work, "hello.elf --sign remote --trust release.pub -o remote.signed")
    assert (
        "Hello" in old.run("occlum-load", "--trust=release.pub", "remote.signed", cwd=work).stdout
    )


def test_the_released_client_uses_mains_service(old, clients, work):
    expected = remote(old, clients[0], work, "hello.elf wipe.elf", status=1)
    use_remotely(old, clients[1], old, work, expected)


def revision(version):
    script = "from occlum_verify.verifier import VERIFIER_REVISION as r; print(r)"
    return int(version.run("python", "-c", script).stdout)


def test_mains_client_uses_the_released_service_but_for_its_revision(old, new, clients, work):
    """A client takes no verdict from a verifier older than its own, as the release's takes none.

    So the protocol is tried on a copy of the release that states main's revision.
    """
    if revision(old) < revision(new):
        [error] = remote(new, clients[0], work, "hello.elf", status=2)["errors"]
        assert "revision" in error["message"]
    [package] = old.bin.parent.glob("lib/*/site-packages/occlum_verify")
    copy = shutil.copytree(package, work / "python/occlum_verify")
    [module] = copy.glob("verifier/*revision.py")
    module.write_text(f"VERIFIER_REVISION = {revision(new)}\n")
    expected = remote(old, clients[0], work, "hello.elf wipe.elf", status=1)
    with service.serving(old, work, PYTHONPATH=copy.parent) as client:
        use_remotely(new, client, old, work, expected)


def as_variables(command):
    """The same command, with each flag given by its variable."""
    pairs = re.findall(r" --([a-z-]+) (\S+)", command)
    settings = [f"OCCLUM_SERVE_{flag.upper().replace('-', '_')}={value}" for flag, value in pairs]
    return " ".join(["env", *settings, command.partition(" --")[0]])


@pytest.mark.parametrize("spelled", [str, as_variables], ids=["flags", "variables"])
def test_a_farm_starts_with_every_option(old, new, work, spelled):
    new.run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "tls.key", "-out", "tls.crt"),
        cwd=work,
    )
    context = ssl.create_default_context(cafile=work / "tls.crt")
    with (
        service.queue(new, work) as queue,
        service.serving(new, work, spelled(service.WITH_EVERY_FLAG), context, **queue) as api,
        service.running(new, spelled(service.WORKER), work, "working on", **queue),
    ):
        remote(old, api, work, "status.elf --sign remote", SSL_CERT_FILE="tls.crt")
        assert api.base_url.scheme == "https"
        assert "revoked-binary" in api.get("/v1/keys").text
        assert api.post("/v1/verify", content=bytes(2**20 + 1)).status_code == 413
