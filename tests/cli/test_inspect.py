"""occlum-inspect: the overview, listings, DOT, and the page in a real browser."""

import itertools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.explain._survey import survey
from occlum_verify.reports import render
from occlum_verify.reports._html.layout import arrange
from occlum_verify.reports._html.page import render_html
from occlum_verify.reports._results import Result
from occlum_verify.verifier import verify
from occlum_verify.verifier.report import Finding, Report, Source, Step
from tests.cli import programs, tools
from tests.cli.test_formats import HOSTILE
from tests.support import elf

DIAMOND = """call fill; cfi_label; ud2
.type fill,@function
fill: mov 8(%rsp),%rdi
  test %esi,%esi; jz 1f
  confine rdi,edi
1: movb $0,(%rdi)
  inc %rdi; dec %edx; jnz 1b
  return
.size fill, .-fill"""


def counts(text):
    return {name: int(number) for number, name in re.findall(r"^ +(\d+)  (.*)", text, re.MULTILINE)}


@pytest.mark.parametrize("profile", ["gs", "mpx"])
def test_the_overview_counts_guards_and_the_checks_that_were_not_needed(inspect, profile):
    snippet = "confine rcx,ecx; mov (%rcx),%rax; mov 8(%rcx),%rax; mov 16(%rcx),%rax; push %rax"
    snippet += "; mov data(%rip),%rax; cfi_label; return"
    Path("a.elf").write_bytes(elf.build(snippet, profile))
    run = inspect("a.elf")
    assert run.status == 0
    assert re.search(rf"verdict +approved\n +profile +{profile}\n", run.out)
    assert re.search(r"code +0x00001000 .* r-x.*\n +guard .*\n +data +0x00020000 .* 8 KiB", run.out)
    found = counts(run.out)
    assert (found["labels"], found["cfi_guards"], found["mem_guards"]) == (2, 1, 1)
    assert found["checks made unnecessary on the stack"] == 2
    assert found["checks made unnecessary elsewhere"] == 2


def test_the_overview_names_the_signer_and_notices_a_changed_image(inspect):
    data, signer = Path("good.elf").read_bytes(), signing.generate_signer()
    assert re.search("signature +none", inspect("good.elf").out)
    block = signing.sign_approved(data, verify(data), signer)
    Path("a.signed").write_bytes(data + block)
    out = inspect("a.signed").out
    assert "covers this image" in out and signing.key_id(signer.public_key).hex() in out
    Path("a.signed").write_bytes(Path("bad.elf").read_bytes() + block)
    assert "DOES NOT COVER" in inspect("a.signed").out


def test_a_function_is_listed_with_what_is_known_at_each_access(inspect, here):
    programs.link(here, DIAMOND)
    out = inspect("app.elf", "--function", "fill").out
    assert re.search(r"mov 0x8\(%rsp\), %rdi +%rsp \+ 8 is near\(.*\): safe", out)
    assert re.search(
        r"start.s:6\n.*movb .*%rdi is unknown: NOT PROVEN +error\[unproven-access\]", out
    )
    assert "call" not in out
    assert inspect("app.elf", "--function", re.search("0x[0-9a-f]+", out)[0]).out == out


def test_a_listing_names_what_policy_2_adds(inspect):
    snippet = "mov (%rsp),%rcx; mov 8(%r15),%rax; control rax,eax; mov %rax,%rsp; ret"
    Path("a.elf").write_bytes(elf.build(snippet, "gs2"))
    out = inspect("a.elf", "--function", "0x1000").out
    assert re.search(r"mov \(%rsp\), %rcx +a word of the control area\n", out)
    assert re.search(r"%r15 \+ 8 is near\(-1016, 1032\): safe", out)
    assert out.count("control guard") == 2


def test_a_listing_shows_the_full_analysis_though_the_quick_one_approved(inspect):
    snippet = "mov (%r15),%al; call f; ret; f: mov 8(%r15),%rax; ret"
    Path("a.elf").write_bytes(elf.build(snippet, "gs2"))
    assert "%r15 + 8 is near(8, 8): safe" in inspect("a.elf", "--function", "0x1000").out


def test_a_function_of_a_stripped_file_is_found_by_address(inspect):
    Path("a.elf").write_bytes(elf.build("cpuid; ud2; cfi_label; rdtsc; ud2; cfi_label; pause"))
    out = inspect("a.elf", "--function", "0x1014").out
    assert "rdtsc" in out and "cpuid" not in out and "pause" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "cannot read"),
        (["app.elf", "--function", "summ"], "did you mean sum"),
        (["app.elf", "--cfg", "0x99999"], "no function is named"),
        (["/bin/sh", "--function", "main"], "not built for the sandbox"),
        (["app.elf", "--html", "app.elf"], "would overwrite"),
    ],
)
def test_errors(inspect, legacy, arguments, message):
    run = inspect(*arguments)
    assert run.status == 2 and message in run.err


def test_graphviz_reads_the_graph_and_the_failing_path_is_marked(inspect, here):
    programs.link(here, DIAMOND)
    graph = json.loads(
        tools.run("dot", "-Tjson", input=inspect("app.elf", "--cfg", "fill").out).stdout
    )
    edges = {(each["tail"], each["head"]): "color" in each for each in graph["edges"]}
    assert edges == {
        (0, 1): False,
        (0, 2): True,
        (1, 2): False,
        (2, 2): False,
        (2, 3): False,
        (3, 4): False,
    }


def test_hostile_names_stay_text_in_listings_and_dot(inspect, here):
    data = programs.link(here, DIAMOND).read_bytes()
    Path("a.elf").write_bytes(programs.renamed(data, b"fill", HOSTILE + b'" ]; x -> y \\N\\'))
    listing = inspect("a.elf", "--function", "0x1020").out
    assert "alert" in listing and all(line.isprintable() for line in listing.split("\n"))
    run = tools.run("dot", "-Tjson", input=inspect("a.elf", "--cfg", "0x1020").out)
    nodes = json.loads(run.stdout)["objects"]
    drawn = " ".join(op.get("text", "") for node in nodes for op in node["_ldraw_"])
    assert len(nodes) == 5 and "&lt; [c](http://d)" in drawn and '" ]; x -> y \\N\\' in drawn


def test_no_two_boxes_overlap_and_every_edge_joins_its_own():
    dice = random.Random(1)
    for total in [1, 2, *range(3, 40, 3)]:
        sizes = {node: (dice.randrange(60, 400), dice.randrange(26, 200)) for node in range(total)}
        edges = list({(dice.randrange(total), dice.randrange(total)) for _ in range(total * 2)})
        drawing = arrange(sizes, edges)
        boxes = {
            n: (x, y, x + sizes[n][0], y + sizes[n][1]) for n, (x, y) in drawing.corners.items()
        }
        for a, b in itertools.combinations(boxes.values(), 2):
            assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
        for edge in edges:
            route = drawing.routes[edge]
            assert all(0 <= x <= drawing.width and 0 <= y <= drawing.height for x, y in route)
            for node, (x, y) in zip(edge, (route[0], route[-1]), strict=True):
                left, top, right, bottom = boxes[node]
                assert left - 1 <= x <= right + 1 and top - 1 <= y <= bottom + 1


def test_a_huge_function_is_drawn_in_part():
    data = elf.build(".rept 500; jz .+3; nop; .endr; pop %rcx; incb (%rcx)")
    [graph] = survey(data, verify(data))["graphs"]
    assert len(graph["blocks"]) == 16 and graph["total_blocks"] == 1001
    assert any(line["mark"] == "fault" for block in graph["blocks"] for line in block["lines"])


@pytest.mark.parametrize("snippet", ["nop", "jz 1f; .byte 6; 1: jmp data", "jz .+3; mov $1,%eax"])
def test_the_page_needs_only_plain_data(snippet):
    data = elf.build(snippet)
    report = verify(data)
    result, seen = Result(path="a", report=report), survey(data, report)
    page = render_html(result, json.loads(json.dumps(seen)))
    assert page == render_html(result, seen) and ("<svg" in page) != report.approved
    assert f">{report.verdict}<" in render_html(result)


@pytest.fixture
def open_page(browser, inspect):
    pages = []

    def show(program, width=1200):
        assert inspect(program, "--html", "report.html").status == 0
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(300_000)
        pages.append(page)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        address = Path("report.html").resolve().as_uri()
        page.goto(address)
        assert events == [address]
        return page

    yield show
    for page in pages:
        page.close()


def test_the_page_in_a_browser(open_page, here):
    page = open_page(programs.link(here, DIAMOND).name)
    assert page.inner_text("#verdict") == "REJECTED"
    assert page.locator("#memory li b").all_inner_texts() == ["code", "guard", "data"]
    assert "start.s:6" in page.inner_text("article .where")
    assert page.locator(".graph .block").count() == 5
    assert "movb" in page.text_content(".graph text.fault")
    stroke = "edge => getComputedStyle(edge).stroke"
    marked, plain = (page.locator(f".edge.{kind}") for kind in ("marked", "plain"))
    assert marked.count() == 1 and marked.evaluate(stroke) != plain.first.evaluate(stroke)
    overflowing = """texts => texts.filter(text => text.getBBox().x + text.getBBox().width
        > text.parentNode.querySelector('.box').getBBox().width).length"""
    assert page.locator(".graph text").evaluate_all(overflowing) == 0
    why = page.get_by_text("Such an access hits the region")
    assert not why.is_visible()
    page.click("text=Why this rule exists")
    assert why.is_visible()


def test_findings_come_first_and_are_grouped_as_the_command_groups_them(open_page, legacy):
    page = open_page(legacy.name)
    assert page.locator("h2").all_inner_texts() == ["Findings", "Control flow", "The file"]
    assert page.locator("article").first.bounding_box()["y"] < 200
    report = verify(legacy.read_bytes())
    text = render("text", [Result(path=legacy.name, report=report)])
    titles = [" ".join(each) for each in re.findall(r"(?m)^error\[(.*?)\]: (.*)", text)]
    assert page.locator("article h3").all_inner_texts() == titles
    others = [f"The {each}" for each in re.findall("same cause gives .*", text)]
    assert page.get_by_text("same cause gives").all_inner_texts() == others
    assert others and len(titles) < len(report.findings)


def test_an_address_does_not_look_like_a_line_number(open_page, here):
    page = open_page(programs.link(here, DIAMOND).name)
    for cells in (".listing .address", ".graph .address"):
        addresses = page.locator(cells).all_text_contents()
        assert addresses and all(re.fullmatch("0x[0-9a-f]+ *", each) for each in addresses)
    trace = page.locator(".listing").last
    assert trace.locator("th").all_inner_texts() == ["Address", "Instruction", "Source line"]
    assert trace.locator(".source").last.inner_text() == "start.s:6"


def test_every_text_of_a_finding_stays_text():
    text = '<i x="\u202e">\x1b`<i>`'
    source = Source(file=text, line=1, directory=None)
    step = Step(address=1, instruction=text, note=text, source=source)
    fields = ("rule", "message", "symbol", "instruction", "known", "needed", "hint", "cause")
    steps = {"context": (step,), "trace": (step,)}
    finding = Finding(stage=4, address=1, source=source, **steps, **dict.fromkeys(fields, text))
    report = Report(profile=text, findings=(finding, finding))
    for result in (Result(path=text, report=report), Result(path=text, error=text)):
        page = render_html(result)
        assert "<i" not in page and "&amp;" not in page and page.replace("\n", "").isprintable()
        assert r"&lt;i x=&#34;\u202e&#34;&gt;\x1b" in page


def test_problems_past_the_first_hundred_are_listed_briefly():
    findings = tuple(Finding(stage=2, rule="r", address=n, message=f"m{n}.") for n in range(103))
    page = render_html(Result(path="a", report=Report(profile="gs", findings=findings)))
    assert page.count("<article>") == 100 and "3 more problems" in page and "m102." in page


@pytest.mark.parametrize("file", ["good.elf", "bad.elf"])
def test_a_plain_verification_loads_no_library_for_pages(here, file):
    command = [sys.executable, "-X", "importtime", "-m", "occlum_verify.cli.verify._main", file]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    loaded = set(re.findall(r"\| +([\w.]+)\n", log))
    assert "occlum_verify.verifier.stages" in loaded
    assert not loaded & {"jinja2", "fast_sugiyama", "networkx"}
    assert ("occlum_verify.explain._gimli" in loaded) == (file == "bad.elf")


def test_an_approved_page_and_one_for_another_kind_of_file(open_page):
    page = open_page("good.elf")
    assert page.inner_text("#verdict") == "APPROVED" and page.locator("article").count() == 0
    assert "not built for the sandbox" in open_page("/bin/sh").inner_text("article")


def test_hostile_names_stay_text_on_the_page_which_fits_a_phone(open_page, legacy):
    name = '"><img src=x onerror=alert(1)>.elf'
    hostile = b'"></text></svg><img src=x> `<b>` ' + HOSTILE
    Path(name).write_bytes(programs.renamed(legacy.read_bytes(), b"twice", hostile))
    page = open_page(name, width=390)
    assert page.locator("script, img, a").count() == 0
    assert page.inner_text("h1") == name
    assert '<script>alert("x")</script>' in page.inner_text("article .where")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
