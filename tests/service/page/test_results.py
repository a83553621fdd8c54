"""The page in Chromium: sending files, and reading what became of them."""

import json
import re

from playwright.sync_api import expect

from occlum_verify.signing import check_signature, load_trust
from tests.cli import programs, tools
from tests.service.harness import approved, rejected, with_order

PHONE = (360, 640)
MARKUP = "<img src=x onerror=document.title='hacked'>"


def test_a_file_is_signed_and_the_page_names_the_key(visit, service, key):
    user = visit(service)
    note, short = user.page.locator("#sign-note"), user.client.get("/v1/token").json()
    short = short["signing"]["key_id"][:16]
    expect(note).to_have_text("Files will be checked, and not signed.")
    user.drop({"app.elf": approved()})
    expect(user.cards).to_contain_text("Not signed: that was not asked for.")
    expect(user.button("Download the signed file")).to_have_count(0)

    user.sign.check()
    expect(note).to_have_text(f"Approved files will be signed with key {short}.")
    user.drop({"app.elf": approved()})
    expect(user.cards).to_contain_text(f"Signed with key {short}.")
    signatures = user.rows.locator("td:last-child")
    expect(signatures).to_have_text([f"signed with key {short}", "not asked for"])
    with user.page.expect_download() as download:
        user.button("Download the signed file").click()
    assert download.value.suggested_filename == "app.signed"
    signed, trust = download.value.path().read_bytes(), load_trust(key.with_suffix(".pub"))
    assert check_signature(signed, trust).key_id.hex().startswith(short)


def test_it_says_beforehand_why_nothing_will_be_signed(visit, service, start):
    for user, reason in [
        (visit(service, scopes=["verify"]), "the token lacks the sign scope"),
        (visit(start().ready()), "this service has no key"),
    ]:
        expect(user.page.locator("#sign-note")).to_contain_text(f"will not be signed: {reason}")
        expect(user.sign).to_be_disabled()


def test_it_says_why_an_approved_file_was_not_signed(visit, start, key, tmp_path):
    revoked, store = tmp_path / "revoked.elf", tmp_path / "trust.txt"
    revoked.write_bytes(approved())
    tools.run("occlum-key", "add", store, key.with_suffix(".pub"), check=True)
    tools.run("occlum-key", "revoke", store, "--binary", revoked, check=True)
    user = visit(start("--key", key, "--trust", store).ready())
    user.sign.check()
    user.drop({"fine.elf": approved(), "revoked.elf": revoked.read_bytes()})
    expect(user.status).to_contain_text("2 approved · 1 of 2 signed")
    expect(user.titles).to_have_text(["approved revoked.elf", "approved fine.elf"])
    expect(user.cards.first).to_contain_text(re.compile("Not signed: .*revokes this binary"))
    expect(user.button("Download the signed file")).to_have_count(1)


def test_a_batch_has_a_tally_and_rejected_files_first(visit, service):
    user = visit(service)
    user.sign.check()
    broken = with_order(approved(), **{"raise": True})
    user.drop({"a.elf": approved(), "b.elf": broken, "c.elf": rejected(), "d.txt": b"text"})
    expect(user.status).to_contain_text("4 files: 2 rejected, 1 failed, 1 approved · 1 of 4 signed")
    order = ["rejected c.elf", "rejected d.txt", "failed b.elf", "approved a.elf"]
    expect(user.titles).to_have_text(order)
    expect(user.cards.first).to_contain_text("Not signed: it was rejected.")
    with user.page.expect_download() as download:
        user.button("Save as SARIF").first.click()
    [finding] = json.loads(download.value.path().read_text())["runs"][0]["results"]
    assert finding["ruleId"] == "return-instruction"
    with user.page.expect_download() as download:
        user.button("Download the signed file").click()
    assert download.value.suggested_filename == "a.signed"


def test_an_upload_shows_progress_and_its_result_comes_into_view(visit, service):
    user = visit(service, size=(360, 400))

    def throttle(rate):
        conditions = {"offline": False, "latency": 0, "downloadThroughput": -1}
        user.devtools.send("Network.emulateNetworkConditions", conditions | rate)

    user.devtools.send("Network.enable")
    throttle({"uploadThroughput": 20_000})
    user.drop({"large.elf": approved() + bytes(3 << 20)})
    expect(user.page.get_by_text(re.compile(r"^[1-9]\d?% of 3 MiB"))).to_be_visible()
    expect(user.page.get_by_role("progressbar", name="Uploading")).to_be_in_viewport()
    user.button("Cancel the upload").click()
    expect(user.status).to_have_text("No result for large.elf. You cancelled the upload.")

    throttle({"uploadThroughput": -1})
    user.drop({f"{n}.elf": rejected() for n in range(3)})
    expect(user.titles).to_have_count(3)
    expect(user.status).to_be_in_viewport(ratio=1)
    expect(user.titles.first).to_be_in_viewport(ratio=1)


def test_the_first_click_after_a_drop_keeps_the_result(visit, service):
    user = visit(service, enter=False)
    user.field.press_sequentially(user.secret)  # the field has reported no change yet
    user.drop({"app.elf": approved()})
    expect(user.titles).to_have_text("approved app.elf")
    user.page.get_by_role("heading", name="occlum-serve").click()
    user.field.press("Enter")
    expect(user.names).to_have_text(["app.elf"])
    expect(user.titles).to_have_text("approved app.elf")


def test_findings_are_grouped_as_the_command_groups_them(visit, service, tmp_path):
    program = programs.link(tmp_path, f"syscall; {programs.CALLS_LEGACY}", c=programs.LEGACY_C)
    [result] = json.loads(tools.run("occlum-verify", program, "--format=json").stdout)["results"]
    titles = [problem["title"] for problem in result["problems"]]
    assert 1 < len(titles) < len(result["findings"])
    user = visit(service)
    user.drop_paths([program])
    expect(user.page.locator(".problem > p:first-child > b")).to_have_text(titles)
    expect(user.cards).to_contain_text(re.compile(r"start\.s, line 1 · .*at address 0x1008"))
    user.page.get_by_text("with this cause").click()
    echoes = user.page.locator("details li:visible")
    expect(echoes).to_have_count(len(result["findings"]) - len(titles))

    user.button("Show the full report").click()
    report = user.page.frame_locator("iframe")
    expect(report.locator("svg").first).to_be_visible()


def test_names_stay_text_and_fit_a_phone(visit, service, tmp_path):
    program = programs.link(tmp_path, programs.CALLS_LEGACY, c=programs.LEGACY_C)
    data = programs.renamed(program.read_bytes(), b"twice", MARKUP.encode() + b"w" * 80)
    user = visit(service, size=PHONE)
    user.sign.check()
    user.drop({f"{MARKUP}\u202e{'w' * 80}.elf": data, "app.elf": approved()})
    expect(user.titles.first).to_contain_text(MARKUP + "\\u{202e}")
    expect(user.names).to_contain_text([MARKUP + "\\u{202e}"])
    expect(user.cards.first.get_by_role("list").first).to_contain_text(f"in {MARKUP}")
    user.page.get_by_text("with this cause").click()
    assert user.page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
    user.page.get_by_label("File name").fill(MARKUP * 2)
    user.button("Search").click()
    expect(user.page.locator("#jobs-note")).to_contain_text(MARKUP * 2)
    assert user.page.title() == "occlum-serve" and user.page.locator("img").count() == 0


def test_it_works_by_keyboard_alone(visit, service):
    user = visit(service, enter=False)
    keys = user.page.keyboard

    def tab_to(control, key="Tab"):
        for _ in range(12):
            keys.press(key)
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError(f"{key} does not reach {control}")

    tab_to(user.field)
    keys.type(user.secret + "\n")
    expect(user.page.get_by_text("This token has none yet.")).to_be_visible()
    tab_to(user.sign)
    keys.press("Space")
    with user.page.expect_file_chooser() as chooser:
        tab_to(user.page.get_by_label("Drop ELF files here"))
        keys.press("Space")
    chooser.value.set_files(user.write("app.elf", approved()))
    expect(user.titles).to_have_text("approved app.elf")
    keys.press("Tab")
    with user.page.expect_download():
        keys.press("Enter")

    user.page.reload()
    tab_to(user.button("app.elf"))
    keys.press("Enter")
    expect(user.titles).to_have_text("approved app.elf")
    expect(user.page.get_by_label("Result")).to_be_focused()


def test_the_api_documentation_loads(visit, service):
    page = visit(service, enter=False).page
    page.get_by_role("link", name="API").click()
    expect(page.locator('[data-path="/v1/verify"]')).to_be_visible()
