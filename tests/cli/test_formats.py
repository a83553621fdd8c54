"""The report formats, each read back by an independent parser."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

import junitparser
import pytest

from occlum_verify.reports._formats import render
from occlum_verify.reports._results import Result
from occlum_verify.verifier import Report, verify
from tests.cli import programs

FORMATS = ["text", "json", "sarif", "junit", "github"]
HOSTILE = (
    b'\x1b[2J\n::error::a\r##[error]b %0A <script>alert("x")</script> ]]> &lt; [c](http://d) {0}'
    b" \\ \xff \xe2\x80\xae \x07"
)


def test_json_has_the_promised_fields_and_is_the_librarys_report(cli, legacy):
    [result] = cli("app.elf", "--format", "json").json["results"]
    assert (result["path"], result["verdict"], result["profile"]) == ("app.elf", "rejected", "gs")
    first = result["findings"][0]
    assert (first["stage"], first["rule"], first["symbol"]) == (3, "return-instruction", "twice")
    assert type(first["address"]) is int and first["message"] and first["instruction"] == "ret"
    assert Report.from_dict(result) == verify(legacy.read_bytes())


def test_json_groups_the_findings_as_the_text_does(cli, here):
    programs.link(here, f"syscall; {programs.CALLS_LEGACY}", c=programs.LEGACY_C)
    good, bad = cli("good.elf", "app.elf", "--format", "json").json["results"]
    assert good["problems"] == []
    own, foreign = bad["problems"]
    assert own["findings"] == [0] and foreign["findings"] == list(range(1, len(bad["findings"])))
    assert foreign["title"] == "legacy.c was not compiled by occlum-cc"
    titles = re.findall(r"^error\[.*?\]: (.*)", cli("app.elf").out, re.MULTILINE)
    assert titles == [own["title"], foreign["title"]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_renders_the_same_after_a_trip_through_json(legacy, format):
    result = Result(path="app.elf", report=verify(legacy.read_bytes()), extra={"digest": "00"})
    back = Result.from_dict(json.loads(json.dumps(result.to_dict())))
    assert back == result
    assert render(format, [back]) == render(format, [result])


@pytest.mark.parametrize(
    "change",
    [
        {"verdict": "approved"},
        {"findings": []},
        {"findings": None},
        {"findings": [{"stage": "4", "rule": "r", "message": "m"}]},
        {"findings": [{"stage": 4, "rule": "r", "message": "m", "trace": [1]}]},
        {"profile": 2},
    ],
)
def test_a_malformed_report_is_refused(here, change):
    plain = verify(Path("bad.elf").read_bytes()).to_dict()
    assert not Report.from_dict({**plain, "from_a_later_release": 1}).approved
    with pytest.raises(ValueError, match="not a report"):
        Report.from_dict({**plain, **change})


def test_sarif_meets_the_schema_and_code_scanning(cli, legacy, valid_sarif):
    os.rename("bad.elf", "no dwarf.elf")
    run = cli(legacy, "no dwarf.elf", "good.elf", "/bin/sh", "missing", "--format=sarif")
    [log] = valid_sarif(run.out)["runs"]
    rules = {rule["id"]: rule for rule in log["tool"]["driver"]["rules"]}
    places = []
    for result in log["results"]:
        rule = rules[result["ruleId"]]
        assert (
            rule["shortDescription"]["text"] and rule["help"]["text"] and result["message"]["text"]
        )
        assert len(rule["fullDescription"]["text"]) <= 1024
        physical = result["locations"][0]["physicalLocation"]
        places.append((physical["artifactLocation"]["uri"], physical["region"]["startLine"]))
    assert places[:3] == [("legacy.c", 4), ("no%20dwarf.elf", 1), ("no%20dwarf.elf", 1)]
    assert not places[3][0].startswith("/") and len(places) == 4
    assert log["results"][0]["relatedLocations"] and log["results"][2]["codeFlows"]
    assert len({str(each["partialFingerprints"]) for each in log["results"]}) == 4
    assert log["invocations"][0]["executionSuccessful"] is False


def test_sarif_fingerprints_survive_moved_code(cli, here):
    def fingerprints(padding):
        programs.link(here, f"{padding}syscall; mov (%rcx),%rax; mov (%rdx),%rax")
        results = cli("app.elf", "--format=sarif").json["runs"][0]["results"]
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in results]

    assert fingerprints("") == fingerprints("nop\nnop\n")
    assert len(set(fingerprints(""))) == 3


def test_junit_has_one_case_for_each_file(cli):
    run = cli("good.elf", "bad.elf", "missing", "--format=junit")
    [suite] = junitparser.JUnitXml.fromstring(run.out.encode())
    assert (suite.tests, suite.failures, suite.errors) == (3, 1, 1)
    good, bad, missing = suite
    assert good.is_passed and good.name == "good.elf"
    assert isinstance(bad.result[0], junitparser.Failure) and "syscall" in bad.result[0].text
    assert isinstance(missing.result[0], junitparser.Error)


def test_github_annotates_each_problem(cli, legacy):
    os.rename("bad.elf", "a,b:c.elf")
    commands = re.findall(r"^::error (.*?)::(.*)", cli(".", "--format=github").out, re.MULTILINE)
    assert [properties for properties, _ in commands] == [
        "file=a%2Cb%3Ac.elf,line=1,title=occlum-verify%3A forbidden-instruction",
        "file=a%2Cb%3Ac.elf,line=1,title=occlum-verify%3A unproven-access",
        "file=legacy.c,line=4,title=occlum-verify%3A return-instruction",
    ]
    assert unquote(commands[2][1]).startswith("legacy.c was not compiled by occlum-cc\n")


@pytest.mark.parametrize(
    ("name", "start"),
    [("r.json", '{\n  "version"'), ("r.sarif", '{\n  "$schema"'), ("r.xml", "<?xml"), ("r", "err")],
)
def test_the_report_file_follows_its_suffix_and_text_is_still_printed(cli, name, start):
    run = cli("bad.elf", "--report", f"new/{name}")
    assert run.status == 1 and run.out.startswith("error[")
    assert Path("new", name).read_text().startswith(start)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("failure", [[], ["missing"], ["good.elf", "--sign", "missing"]])
def test_a_run_that_fails_replaces_the_last_report(cli, format, failure):
    Path("report").write_text("stale")
    assert cli(*failure, "--format", format, "--report", "report").status == 2
    assert re.search("missing|no input", Path("report").read_text())


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_names_stay_text(cli, legacy, valid_sarif, format):
    name = "::warning::\x1b[1m\n\udcff<&.elf"
    data = programs.renamed(legacy.read_bytes(), b"twice", HOSTILE)
    Path(name).write_bytes(data.replace(b"legacy.c\0", b"\x1b\n::x,%\xff\0"))
    run = cli(name, "--format", format)
    assert run.status == 1
    assert all(line.isprintable() for line in run.out.split("\n"))
    assert "alert(" in run.out
    if format == "json":
        assert run.json["results"][0]["findings"][0]["symbol"].startswith("\x1b[2J\n::error")
        return
    assert "##[" not in run.out
    commands = [line for line in run.out.split("\n") if line.lstrip().startswith("::")]
    assert len(commands) == (format == "github")
    if format == "github":
        assert "%250A" in commands[0] and commands[0].split("::")[1].count(",") == 2
    elif format == "sarif":
        text = valid_sarif(run.out)["runs"][0]["results"][0]["message"]["text"]
        assert r"\[c\](http://d) {{0}}" in text
    elif format == "junit":
        [[case]] = junitparser.JUnitXml.fromstring(run.out.encode())
        assert '<script>alert("x")</script> ]]> &lt;' in case.result[0].text
