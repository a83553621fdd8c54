"""SARIF stays within what GitHub accepts and keeps, says what it left out, and loses no file."""

import gzip
import json
import random
from collections import Counter

import pytest

from occlum_verify.reports import Result, _sarif, render
from occlum_verify.verifier import Finding, Report
from occlum_verify.verifier.report import Step


def rejected(path, total, omitted=0, **fields):
    findings = [
        Finding(stage=4, rule="unproven-access", address=n, message="m", **fields)
        for n in range(total)
    ]
    report = Report(profile="gs", findings=tuple(findings), omitted=omitted)
    return Result(path=path, report=report)


def parts(text):
    [run] = json.loads(text)["runs"]
    [invocation] = run["invocations"]
    assert invocation["executionSuccessful"]
    notices = [each["message"]["text"] for each in invocation["toolExecutionNotifications"]]
    return run["results"], notices


def files_of(results):
    return Counter(each["analysisTarget"]["uri"] for each in results)


def test_many_problems_leave_room_for_a_file_with_few():
    files = [*(rejected(f"big{n}", 1000) for n in range(26)), rejected("last", 2)]
    results, [notice] = parts(render("sarif", files))
    assert files_of(results) == {**{f"big{n}": 192 for n in range(26)}, "last": 2}
    assert f"{26_002 - len(results):,} problems" in notice
    said = [each["message"]["text"] for each in results if "left out" in each["message"]["text"]]
    assert len(said) == 26 and said[0].endswith("808 more problems in big0")


@pytest.mark.parametrize("sizes", [[], [10], [1] * 10, [7, 1, 2]])
def test_a_report_that_just_fits_is_whole(monkeypatch, sizes):
    monkeypatch.setattr(_sarif, "_RESULTS", 10)
    text = render("sarif", [rejected(f"f{n}", size) for n, size in enumerate(sizes)])
    results, notices = parts(text)
    assert len(results) == sum(sizes) and not notices and "left out of this" not in text


def test_more_rejected_files_than_results_are_all_named(monkeypatch, valid_sarif):
    monkeypatch.setattr(_sarif, "_RESULTS", 10)
    names = [f"f{n}" for n in range(40)]
    text = render("sarif", [rejected(name, 2) for name in names])
    valid_sarif(text)
    (*own, last), [notice] = parts(text)
    assert [*files_of(own), *last["properties"]["rejectedFiles"]] == names and len(own) == 9
    assert last["message"]["text"].startswith("31 more files rejected") and "71 problems" in notice


def test_one_result_has_no_more_locations_or_steps_than_are_kept():
    trace = tuple(Step(address=n, instruction=f"step {n}") for n in range(1500))
    [result], _ = parts(render("sarif", [rejected("a", 500, 7, cause="one", trace=trace)]))
    assert len(result["locations"] + result["relatedLocations"]) == 100
    steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert len(steps) == 1000 and steps[-1]["location"]["message"]["text"] == "step 1499"
    text = result["message"]["text"]
    assert "500 findings" in text and text.endswith("not listed: 7 more findings in a")


@pytest.mark.parametrize(("limit", "whole"), [(60_000, True), (20_000, False), (9_000, False)])
def test_names_that_do_not_compress_cannot_make_it_too_large(monkeypatch, limit, whole):
    monkeypatch.setattr(_sarif, "_GZIPPED_BYTES", limit)
    dice = random.Random(1)

    def noisy(path):
        steps = [Step(address=0, instruction=dice.randbytes(128).hex()) for _ in range(12)]
        return rejected(path, 2, symbol=dice.randbytes(128).hex(), trace=tuple(steps))

    names = [f"f{n}" for n in range(100)]
    text = render("sarif", [noisy(name) for name in names])
    assert len(gzip.compress(text.encode(), 6)) < limit * 1.01
    results, [notice] = parts(text)
    assert "all code flows" in notice and (len(results) == 200) == whole
    rest = results.pop()["properties"]["rejectedFiles"] if "properties" in results[-1] else []
    assert [*files_of(results), *rest] == names
