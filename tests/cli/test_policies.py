"""Each report names each file's own policy, and `--require-policy` demands one."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.signing.support import image

FILES = {"first": ("gs", 1), "second": ("gs", 2), "bounded": ("mpx", 1)}


@pytest.fixture(autouse=True)
def files(here):
    for name, (profile, number) in FILES.items():
        Path(name).write_bytes(bytes(image(profile, policy=number)))
    Path("text").write_text("no program")


@pytest.mark.parametrize("format", ["text", "github"])
def test_text(cli, format):
    lines = cli(*FILES, "--format", format).out.splitlines()
    assert lines[:3] == [f"{k}: approved ({p} profile, policy {n})" for k, (p, n) in FILES.items()]


def test_json(cli):
    def versions(*names):
        report = cli(*names, "--format=json").json
        assert report["tool"]["max_policy_version"] == 2
        return report["tool"]["policy_version"], [x["policy_version"] for x in report["results"]]

    assert versions("first", "text") == (1, [1, None])
    assert versions(*FILES) == (2, [1, 2, 1])


def test_sarif(cli, valid_sarif):
    [run] = valid_sarif(cli(*FILES, "first", "text", "--format=sarif").out)["runs"]
    listed = {x["location"]["uri"]: tuple(x["properties"].values()) for x in run["artifacts"]}
    assert listed == FILES | {"text": ()}


def test_junit(cli):
    root = ElementTree.fromstring(cli("second", "text", "absent", "--format=junit").out)
    listed = {each.get("name"): each.get("value") for each in root.iter("property")}
    assert listed == {"second:profile": "gs", "second:policy_version": "2"}


@pytest.mark.parametrize(("name", "number"), [("first", 1), ("second", 2)])
def test_the_overview_and_the_page(inspect, name, number):
    assert f"  policy       {number}\n" in inspect(name).out
    assert inspect(name, "--html", "page.html").status == 0
    assert f"sandbox policy, version {number}," in Path("page.html").read_text()


def test_require_policy(cli):
    run = cli(*FILES, "--require-policy=2", "--format=json")
    rules = [[finding["rule"] for finding in each["findings"]] for each in run.json["results"]]
    assert (run.status, rules) == (1, [["policy-mismatch"], [], ["policy-mismatch"]])
    assert cli(*FILES, "--require-policy=1").status == 0
    assert cli("second", "--require-policy=3").status == 2
