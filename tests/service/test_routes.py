"""What each route answers."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from occlum_verify.signing import check_signature, parse_trust
from occlum_verify.verifier import load_signer, verify, verify_and_sign
from tests.service.harness import (
    TOKEN,
    approved,
    problem,
    rejected,
    result,
    sha256,
    task_of,
    with_order,
)


def test_one_curl_gets_the_report_of_the_command_line(service, tmp_path, capsys, monkeypatch):
    from occlum_verify.cli.verify._main import main

    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.elf").write_bytes(data := rejected())
    assert main(["--format", "json", "app.elf"]) == 1
    expected = json.loads(capsys.readouterr().out)
    expected["results"][0]["sha256"] = sha256(data)
    assert expected["results"][0]["findings"][0]["rule"] == "return-instruction"

    curl = ["curl", "-sSf", "--noproxy", "*", "-H", f"Authorization: Bearer {TOKEN}"]
    for how in (["--data-binary", "@app.elf"], ["-F", "file=@app.elf"], ["-F", "elf=@app.elf"]):
        query = "?name=app.elf" if how[0] != "-F" else ""
        answer = subprocess.check_output([*curl, *how, f"{service.url}/v1/verify{query}"])
        assert json.loads(answer) == expected


@pytest.mark.parametrize("profile", ["gs", "mpx"])
def test_an_approval_names_its_profile(service, profile):
    found = result(service.post("/v1/verify", content=approved(profile)))
    assert (found["verdict"], found["profile"], found["findings"]) == ("approved", profile, [])
    assert "signature" not in found


@pytest.mark.parametrize("data", [b"", b"text", approved()[:100]], ids=["empty", "text", "cut"])
def test_any_bytes_get_a_verdict(service, data):
    found = result(service.post("/v1/verify", content=data))
    assert found["verdict"] == "rejected"
    assert found["findings"] == verify(data).to_dict()["findings"]


def test_a_chunked_upload_of_several_megabytes(service):
    data = approved() + bytes(3 << 20)
    chunks = (data[start : start + 70000] for start in range(0, len(data), 70000))
    found = result(service.post("/v1/verify", content=chunks))
    assert (found["verdict"], found["sha256"]) == ("approved", sha256(data))


def test_a_pinned_profile_is_not_answered_from_the_cache_of_another(service):
    data = approved("gs")
    assert result(service.post("/v1/verify", content=data))["verdict"] == "approved"
    pinned = result(service.post("/v1/sign?require_profile=mpx", content=data))
    assert [finding["rule"] for finding in pinned["findings"]] == ["profile-mismatch"]
    assert "signature" not in pinned
    assert "signature" in result(service.post("/v1/sign?require_profile=gs", content=data))


def test_signing_gives_the_bytes_that_local_signing_gives(service, key):
    data = approved()
    local = verify_and_sign(data, load_signer(key))
    signature = result(service.post("/v1/sign", content=data))["signature"]
    assert base64.b64decode(signature["block"]) == local.signature
    signed = service.get(signature["download"]).content
    assert signed == local.data

    trust = parse_trust(service.client_with(None).get("/v1/keys").content)
    assert check_signature(signed, trust).digest.hex() == signature["digest"]
    again = result(service.post("/v1/sign", content=signed))["signature"]
    assert service.get(again["download"]).content == signed


def test_a_rejected_file_is_not_signed(service):
    response = service.post("/v1/sign", content=(data := rejected()))
    assert result(response)["verdict"] == "rejected" and "signature" not in result(response)
    job = response.headers["content-location"].removesuffix("/report")
    assert "no signature" in problem(service.get(f"{job}/files/0/signed"), 404)
    assert sha256(data) not in [entry["sha256"] for entry in service.audit()]


def test_one_file_is_verified_once_however_often_it_is_sent(service):
    data = approved()
    assert "upload the file" in problem(service.get(f"/v1/results/{sha256(data)}"), 404)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: service.post("/v1/verify", content=data), range(24)))
    answers.append(service.get(f"/v1/results/{sha256(data).upper()}"))
    assert {answer.text for answer in answers} == {answers[0].text}
    assert result(answers[0])["verdict"] == "approved"
    assert len(service.tries(data)) == 1


def test_a_batch_in_three_formats(service):
    good, bad = approved(), rejected()
    files = [("file", ("good.elf", good)), ("file", ("<b>é.elf", bad)), ("file", ("again", good))]
    accepted = service.post("/v1/jobs?sign=true", files=files)
    assert accepted.status_code == 202
    where = accepted.headers["location"]
    job = service.finished(where)
    assert job["status"] == "done" and where.endswith(accepted.json()["id"])
    assert [(each["path"], each["verdict"]) for each in job["files"]] == [
        ("good.elf", "approved"),
        ("<b>é.elf", "rejected"),
        ("again", "approved"),
    ]
    assert ["signature" in each for each in job["report"]["results"]] == [True, False, True]
    assert service.get(f"{where}/report").json() == job["report"]
    assert [entry["path"] for entry in service.audit() if entry["job"] == job["id"]] == [
        "good.elf",
        "again",
    ]

    assert result(service.get(f"{where}/report?file=1")) == job["report"]["results"][1]

    sarif = service.get(f"{where}/report?format=sarif")
    assert sarif.headers["content-type"] == "application/sarif+json"
    assert [r["ruleId"] for r in sarif.json()["runs"][0]["results"]] == ["return-instruction"]

    page = service.get(f"{where}/report?format=html&file=1")
    assert "return-instruction" in page.text and "<svg" in page.text
    assert "&lt;b&gt;é.elf" in page.text and "<b>é" not in page.text
    assert "sandbox" in page.headers["content-security-policy"]
    assert "3 files" in problem(service.get(f"{where}/report?format=html&file=3"), 404)
    assert service.get("/v1/jobs?limit=1").json()["jobs"] == [
        {name: value for name, value in job.items() if name != "report"}
    ]


def test_a_pending_job_says_so(service, tmp_path):
    where = service.submit(with_order(approved(), hold=tmp_path / "go"))
    try:
        job = service.get(where, params={"wait": 0.1})
        assert (job.json()["status"], job.json()["report"]) == ("pending", None)
        assert service.get(f"{where}/report?format=sarif").status_code == 202
        assert service.get("/v1/jobs").json()["jobs"][0]["status"] == "pending"
    finally:
        (tmp_path / "go").touch()
    assert service.finished(where)["files"][0]["verdict"] == "approved"


def test_a_name_cannot_reach_a_header_or_a_path(service):
    name = '../../x"\r\nSet-Cookie: a=b;\u202e.elf'
    found = result(service.post("/v1/sign", params={"name": name}, content=approved()))
    assert found["path"] == service.audit()[-1]["path"] == name
    download = service.get(found["signature"]["download"])
    assert download.headers["content-disposition"] == (
        'attachment; filename="x___Set-Cookie__a_b__.signed"'
    )


def test_a_torn_result_is_made_again(service):
    data = rejected()
    first = service.post("/v1/verify", content=data).text
    service.store.result(task_of(data)).write_text('{"task": "p1')
    assert service.post("/v1/verify", content=data).text == first
    assert len(service.tries(data)) == 2


PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nELF\r\n'
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (PART, FORM, 400, "cut off"),
        (b"--b--\r\n", FORM, 400, "form"),
        (b"--b\r\n\0\0\0\r\n", FORM, 400, "malformed"),
        (PART + b"--b--\r\n", {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        (PART.replace(b'"file"; filename="a"', b'"sign"') + b"--b--\r\n", FORM, 400, "query"),
        (PART.replace(b'"a"', b"a" * 1025) + b"--b--\r\n", FORM, 400, "1024 characters"),
        (PART * 1001 + b"--b--\r\n", FORM, 413, "1000 files"),
        (PART.replace(b'"a"', b"\xff" * 1024) * 50 + b"--b--\r\n", FORM, 413, "in all"),
        (b"x", {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
    ],
    ids=["cut", "empty", "garbage", "no-boundary", "field", "long-name", "many", "names", "gzip"],
)
def test_a_bad_upload_is_named_and_leaves_nothing(service, body, headers, status, cause):
    assert cause in problem(service.post("/v1/verify", content=body, headers=headers), status)
    assert not list(service.store.uploads.glob(".partial-*"))


def test_the_near_twin_of_those_uploads_is_read(service):
    found = result(service.post("/v1/verify", content=PART + b"--b--\r\n", headers=FORM))
    assert (found["path"], found["sha256"]) == ("a", sha256(b"ELF"))


def test_every_error_is_a_problem(service):
    problem(service.get("/v2/verify"), 404)
    problem(service.get("/static/..%2f_app.py"), 404)
    problem(service.get("/v1/jobs/%2e%2e"), 404)
    assert service.get("/v1/verify").headers["allow"] == "POST"
    problem(service.get("/v1/verify"), 405)
    assert "sha256" in problem(service.get("/v1/results/abc"), 400)
    assert "require_profile" in problem(service.post("/v1/verify?require_profile=arm"), 400)


def test_a_misspelt_option_is_not_ignored(service):
    detail = problem(service.post("/v1/sign?require-profile=mpx", content=approved("gs")), 400)
    assert "require-profile" in detail and "require_profile" in detail


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v1/keys", "/", "/v1/jobs", "/nothing"])
def test_head_answers_as_get_does(service, path):
    anyone = service.client_with(None)
    get, head = anyone.get(path), anyone.head(path)
    assert head.status_code == get.status_code != 405 and head.content == b""
    assert head.headers["content-length"] == str(len(get.content))


def test_health_and_metrics_need_no_token(service):
    anyone = service.client_with(None)

    def metric(name, **labels):
        families = text_string_to_metric_families(anyone.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    def counts():
        return [
            metric("occlum_requests_total", route="sign", status="200"),
            metric("occlum_signatures_total"),
            metric("occlum_cache_total", result="miss"),
            metric("occlum_cache_total", result="hit"),
            metric("occlum_files_total", outcome="approved"),
        ]

    assert anyone.get("/healthz").json() == anyone.get("/readyz").json() == {"status": "ok"}
    before, data = counts(), approved()
    for _ in range(3):
        service.post("/v1/sign", content=data)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [3, 3, 1, 2, 3]
