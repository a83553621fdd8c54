"""The GitHub Action and the CI samples: linted, and their scripts run as a runner would."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from occlum_verify.cli.key import _main as _key
from tests.cli import tools

ACTION = yaml.safe_load((tools.ROOT / "action.yml").read_text())
SAMPLES = tools.ROOT / "samples" / "ci"
ACTIONLINT = """
const [directory, ...workflows] = process.argv.slice(1);
(async () => {
  const found = [];
  for (const workflow of workflows) {
    const lint = await require(directory + "/node.cjs").createLinter();
    found.push(lint(workflow, "workflow.yml").map(each => each.message));
  }
  console.log(JSON.stringify(found));
})();
"""


def actionlint(*workflows):
    """Its build for WebAssembly, which needs nothing but Node.js."""
    files = ("node.cjs", "actionlint.cjs", "tiny_wasm_exec.js", "main.wasm")
    run = tools.run(
        "node", "-e", ACTIONLINT, tools.npm_files("actionlint@2.0.6", *files), *workflows
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_actionlint():
    """actionlint reads only workflows, so the action's steps and inputs are put into one."""
    inputs = {name: {"type": "string", "description": name} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    action = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    action = action.replace("'on':", "on:")
    misspelt = action.replace("inputs.files", "inputs.fils")
    found = actionlint(action, (SAMPLES / "github-workflow.yml").read_text(), misspelt)
    assert found[:2] == [[], []] and "fils" in found[2][0]


@pytest.mark.parametrize(
    ("schema", "file"),
    [
        ("github-actions", tools.ROOT / "action.yml"),
        ("github-workflows", SAMPLES / "github-workflow.yml"),
        ("gitlab-ci", SAMPLES / "gitlab-ci.yml"),
    ],
    ids=["action", "workflow", "gitlab"],
)
def test_schemas(schema, file):
    run = tools.run("check-jsonschema", "--builtin-schema", f"vendor.{schema}", file)
    assert run.returncode == 0, run.stdout


def run_action(**given):
    assert given.keys() <= ACTION["inputs"].keys()
    inputs = {name: given.get(name, spec.get("default")) for name, spec in ACTION["inputs"].items()}
    step = ACTION["runs"]["steps"][-1]
    variables = {
        name: inputs[re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", value)[1]]
        for name, value in step["env"].items()
    }
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return tools.run(*command, env=tools.environment(**variables))


@pytest.fixture
def build(here):
    Path("build/deep").mkdir(parents=True)
    shutil.copy("good.elf", "build/deep/my app.elf")
    assert _key.main(["new", "release"]) == 0
    return Path("release.key").read_text()


def test_the_action_annotates_and_fails(build):
    run = run_action(files="build/**/*.elf\n\nbad.elf\n")
    assert run.returncode == 1
    assert "::error file=bad.elf,line=1" in run.stdout and "my app.elf: approved" in run.stdout


def test_the_action_can_demand_a_policy(here):
    assert run_action(files="good.elf", **{"require-policy": "1"}).returncode == 0
    run = run_action(files="good.elf", **{"require-policy": "2"})
    assert run.returncode == 1 and "policy-mismatch" in run.stdout


@pytest.mark.parametrize("files", ["", "*.nothing", "--version", "$(touch owned); touch owned"])
def test_the_action_fails_if_it_checked_nothing(here, files):
    assert run_action(files=files).returncode == 2
    assert not Path("owned").exists()


@pytest.mark.parametrize(
    ("what", "reason"),
    [
        ("--binary good.elf", "revokes this binary"),
        ("--key release.pub", "revokes the signing key"),
        ("--below-revision 1000", "below the trust store's min-revision"),
    ],
)
def test_the_action_does_not_sign_what_the_store_revokes(build, what, reason):
    assert _key.main(["add", "trust.txt", "release.pub"]) == 0
    inputs = {"files": "good.elf", "signing-key": build, "trust": "trust.txt"}
    assert run_action(**inputs, output="before").returncode == 0
    assert _key.main(["revoke", "trust.txt", *what.split()]) == 0
    run = run_action(**inputs, output="after")
    assert run.returncode == 2 and reason in run.stdout
    assert not Path("after").exists()


def test_a_secret_that_is_not_set_fails_the_signing_step(build):
    run = run_action(files="good.elf", output="signed/", **{"signing-key": ""})
    assert run.returncode == 2 and "-o needs --sign" in run.stderr


def test_the_sample_may_upload_its_report_from_a_private_repository():
    job = yaml.safe_load((SAMPLES / "github-workflow.yml").read_text())["jobs"]["verify"]
    assert job["permissions"] == {"contents": "read", "actions": "read", "security-events": "write"}


def test_the_sample_workflows_uses_of_the_action(build, cli, valid_sarif):
    jobs = yaml.safe_load((SAMPLES / "github-workflow.yml").read_text())["jobs"]
    uses = [
        step["with"]
        for job in jobs.values()
        for step in job["steps"]
        if "./" in step.get("uses", "")
    ]
    for inputs in uses:
        run = run_action(**{name: build if "secrets." in v else v for name, v in inputs.items()})
        assert run.returncode == 0, run.stderr
    assert valid_sarif(Path("occlum.sarif").read_text())["runs"][0]["results"] == []
    assert cli("--check-signature", "--trust", "release.pub", "signed/my app.elf").status == 0


@pytest.mark.slow
def test_the_action_installs_the_verifier(here):
    ignored = shutil.ignore_patterns(".*", "build", "target", "*.so", "*.egg-info", "tests")
    shutil.copytree(tools.ROOT, "action", ignore=ignored)
    places = {"RUNNER_TEMP": "temp", "GITHUB_ACTION_PATH": "action", "GITHUB_PATH": "path"}
    environment = {**os.environ, **{name: str(here / place) for name, place in places.items()}}
    script = ACTION["runs"]["steps"][0]["run"]
    run = tools.run("bash", "-eo", "pipefail", "-c", script, env=environment, timeout=3600)
    assert run.returncode == 0, run.stderr
    commands = Path(Path("path").read_text().strip())
    assert "= help:" in tools.run(commands / "occlum-verify", "bad.elf").stdout
    assert tools.run(commands / "occlum-inspect", "bad.elf", "--html", "-").returncode == 0
    assert Path(
        tools.run(commands / "occlum-run", "--print-cmake-toolchain").stdout.strip()
    ).is_file()


def test_the_gitlab_jobs(build, cli):
    jobs = yaml.safe_load((SAMPLES / "gitlab-ci.yml").read_text())
    environment = tools.environment(OCCLUM_SIGNING_KEY=build)

    def status(job):
        return tools.run("sh", "-ec", "\n".join(jobs[job]["script"]), env=environment).returncode

    assert status("occlum-sign") == 0
    assert cli("--check-signature", "--trust", "release.pub", "signed").status == 0
    shutil.copy("bad.elf", "build")
    assert status("occlum-verify") == 1
    assert "<failure" in Path(jobs["occlum-verify"]["artifacts"]["reports"]["junit"]).read_text()
