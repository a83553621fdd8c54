"""The service and `--remote` give each file its own policy, and can demand the later one."""

import pytest

from occlum_verify.api._store.store import VERIFIER, Task
from occlum_verify.cli.verify._remote import Remote, RemoteError
from occlum_verify.verifier import Finding, Report
from tests.service.harness import TOKEN, approved, problem, result, sha256
from tests.service.scripted import answer_about, scripted_fixture  # noqa: F401


def rules(found):
    return [finding["rule"] for finding in found["findings"]]


@pytest.mark.parametrize("number", [1, 2])
def test_the_report_the_signature_and_the_audit_log_name_the_files_policy(service, number):
    data = approved(policy=number)
    for answer in (
        service.post("/v1/sign", content=data),
        service.get(f"/v1/results/{sha256(data)}"),
    ):
        tool = answer.json()["tool"]
        assert (tool["policy_version"], tool["max_policy_version"]) == (number, 2)
        assert result(answer)["policy_version"] == number
    [line] = [each for each in service.audit() if each["sha256"] == sha256(data)]
    assert line["policy_version"] == number


def test_a_demand_is_not_answered_from_the_cache_of_another(service):
    data = approved()
    known = f"/v1/results/{sha256(data)}"
    assert result(service.post("/v1/verify", content=data))["verdict"] == "approved"
    problem(service.get(f"{known}?require_policy=2"), 404)
    for route in ("verify", "sign"):
        found = result(service.post(f"/v1/{route}?require_policy=2", content=data))
        assert rules(found) == ["policy-mismatch"] and "signature" not in found
    assert rules(result(service.get(f"{known}?require_policy=2"))) == ["policy-mismatch"]
    assert rules(result(service.get(known))) == []
    assert "signature" in result(
        service.post("/v1/sign?require_policy=2", content=approved(policy=2))
    )


def test_a_job_keeps_its_demand(service):
    started = service.post("/v1/jobs?require_policy=2&require_profile=gs", content=approved())
    job = service.get(f"{started.headers['location']}?wait=60").json()
    assert job["require_policy"] == 2
    assert rules(job["report"]["results"][0]) == ["policy-mismatch"]


@pytest.mark.parametrize("value", ["0", "3", "two", ""])
def test_a_policy_that_does_not_exist_cannot_be_demanded(service, value):
    assert "require_policy" in problem(
        service.post(f"/v1/verify?require_policy={value}", content=b""), 400
    )


def test_a_task_has_one_name():
    tasks = [
        Task("0" * 64, pin, require_policy=lowest) for pin in (None, "gs") for lowest in (1, 2)
    ]
    assert [Task.parse(task.name) for task in tasks] == tasks
    for demand in ("any_1", "any_3", "any_02", "any_"):
        assert Task.parse(f"{VERIFIER}-verify-{demand}-{'0' * 64}") is None


def test_a_service_signs_no_policy_that_its_store_refuses(start, key, tmp_path, monkeypatch):
    (tmp_path / "trust").write_text("occlum-trust 1\nmin-policy 2\n")
    node = start("--key", key, "--trust", tmp_path / "trust").ready()
    assert "min-policy" in problem(node.post("/v1/sign", content=approved()), 409)
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "*")
    report, signed = Remote(node.url).check(approved(policy=2), sign=True)
    assert report.policy_version == 2 and signed
    assert [line["policy_version"] for line in node.audit()] == [2]


def test_the_client_takes_from_an_older_service_only_what_that_can_know(scripted):
    def older(data, report=None):
        answer = answer_about(data, report)
        del answer["tool"]["max_policy_version"]
        return answer

    first, second = approved(), approved(policy=2)
    unknown = Finding(stage=0, rule="policy-note", address=None, message="unknown policy version 2")
    scripted.answers += [older(first), older(second, Report(profile=None, findings=(unknown,)))]
    assert scripted.remote.check(first)[0].approved
    with pytest.raises(RemoteError, match="does not know policy 2: upgrade the service"):
        scripted.remote.check(second, require_policy=2)
    assert not any("require_policy" in path for path in scripted.asked)


def test_the_client_checks_an_approvals_policy_itself(scripted):
    first, second = approved(), approved(policy=2)
    for data, lowest in ((first, 2), (second, 1)):
        scripted.answers.append(answer_about(data, Report(profile="gs", findings=())))
        with pytest.raises(RemoteError, match="wrong policy"):
            scripted.remote.check(data, require_policy=lowest)
