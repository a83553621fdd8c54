"""The web page and the API documentation, in Chromium."""

import shutil

from playwright.sync_api import expect, sync_playwright

from occlum_verify.api._store.tokens import Tokens
from occlum_verify.signing import check_signature, load_trust
from tests.service.harness import PATIENCE, approved, rejected

HOSTILE = "<img src=x onerror=document.title='hacked'>.elf"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const event = new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true});
    document.getElementById("drop").dispatchEvent(event);
}"""


def test_drop_a_file_and_read_the_report(service, key, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "the browser tests need chromium on PATH"
    _, secret = Tokens(service.store).create("a browser", ["verify", "sign"])
    expect.set_options(timeout=PATIENCE * 1000)
    requests, faults = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.goto(service.url)

        def enter(token):
            page.get_by_label("Token").fill(token)
            page.get_by_label("Token").press("Enter")

        enter("wrong")
        expect(page.get_by_role("status")).to_contain_text("unknown or revoked")
        enter(secret)
        expect(page.get_by_text("This token has none yet.")).to_be_visible()

        page.get_by_label("Sign what is approved").check()
        (tmp_path / "app.elf").write_bytes(approved())
        page.locator("#files").set_input_files(tmp_path / "app.elf")
        expect(page.get_by_role("heading", name="app.elf: approved")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the signed file").click()
        assert download.value.suggested_filename == "app.signed"
        trust = load_trust(key.with_suffix(".pub"))
        assert check_signature(download.value.path().read_bytes(), trust).profile == "gs"

        page.evaluate(DROP, [HOSTILE, list(rejected())])
        expect(page.get_by_role("heading", name=f"{HOSTILE}: rejected")).to_be_visible()
        expect(page.get_by_role("listitem")).to_contain_text("return-instruction")
        page.get_by_role("button", name="Show the full report").click()
        expect(page.frame_locator("iframe").locator("svg").first).to_be_visible()
        expect(page.locator("#jobs tr")).to_have_count(2)
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        page.reload()
        expect(page.locator("#jobs td:last-child")).to_have_text(["rejected", "approved"])
        page.get_by_role("button", name="app.elf", exact=True).click()
        expect(page.get_by_role("heading", name="app.elf: approved")).to_be_visible()
        assert page.title() == "occlum-serve" and page.locator("img").count() == 0

        page.get_by_role("link", name="API").click()
        expect(page.locator('[data-path="/v1/verify"]')).to_be_visible()
    assert faults == []
    assert [url for url in requests if not url.startswith((service.url, "data:", "blob:"))] == []
