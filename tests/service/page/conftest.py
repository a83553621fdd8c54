import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from occlum_verify.api._store.tokens import Tokens
from tests.service.harness import PATIENCE


class Visit:
    """One user's tab, on one service, with a token of their own."""

    def __init__(self, page, node, directory, scopes):
        self.page, self._directory = page, directory
        self.token, self.secret = Tokens(node.store).create("a browser", list(scopes))
        self.client = node.client_with(self.secret)
        self.devtools = page.context.new_cdp_session(page)
        self.status, self.cards = page.get_by_role("status"), page.get_by_role("article")
        self.titles, self.rows = self.cards.get_by_role("heading"), page.locator("#jobs tr")
        self.names = self.rows.locator("td:first-child")
        self.field = page.get_by_label("Token", exact=True)
        self.sign = page.get_by_label("Sign what is approved")
        page.goto(node.url)

    def enter(self, token):
        self.field.fill(token)
        self.field.press("Enter")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def write(self, name, data):
        (self._directory / name).write_bytes(data)
        return self._directory / name

    def drop(self, files):
        """As the window system does it. `files` holds bytes by name."""
        self.drop_paths([self.write(name, data) for name, data in files.items()])

    def drop_paths(self, paths):
        self.page.locator("#drop").scroll_into_view_if_needed()
        box = self.page.locator("#drop").bounding_box()
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            self.devtools.send("Input.dispatchDragEvent", event)

    def submit(self, name, data):
        """A job that comes from elsewhere."""
        response = self.client.post("/v1/jobs", content=data, params={"name": name})
        assert response.status_code == 202, response.text


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "the browser tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=PATIENCE * 1000)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the page. No test may cause a script error, or a request to another site."""
    pages, faults = [], []

    def visit(node, *, scopes=("verify", "sign"), enter=True, size=(1100, 800)):
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        pages.append(page)
        page.set_default_timeout(PATIENCE * 1000)
        ours = (node.url, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        user = Visit(page, node, tmp_path, scopes)
        if enter:
            user.enter(user.secret)
            expect(page.get_by_text("This token has none yet.")).to_be_visible()
        return user

    yield visit
    for number, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"page-{number}.png", full_page=True)
        page.close()
    assert faults == []


@pytest.fixture
def gate(tmp_path):
    """A file with the order `hold=gate` stays pending until this exists."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
