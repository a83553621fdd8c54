"""The page in Chromium: each failure says what happened and what to do."""

import re

from playwright.sync_api import expect

from occlum_verify.api._store.tokens import Tokens
from tests.service.harness import approved, free_port, with_order

STOPPED = "The service did not answer. Check your connection and that occlum-serve is running"


def test_a_token_that_cannot_be_used(visit, service):
    user = visit(service, enter=False)
    user.drop({"app.elf": approved()})
    expect(user.status).to_have_text("No result for app.elf. Enter a token first.")
    for token, message in [
        ("ocv_жетон", "no letters outside ASCII. Copy it again."),
        ("wrong", "unknown or revoked. Check that all of it was copied"),
        ("ocv_é", "no letters outside ASCII. Copy it again."),
    ]:
        user.enter(token)
        expect(user.page.locator("#token-note")).to_contain_text(message)
        user.drop({"app.elf": approved()})
        expect(user.status).to_contain_text(message)
    user.enter(f" {user.secret} ")
    expect(user.page.locator("#token-note")).to_contain_text("Using the token “a browser”")


def test_a_failed_upload_leaves_no_earlier_result(visit, start, key, tmp_path):
    node = start("--key", key, "--max-upload", "8M", "--storage-quota", "1M").ready()
    user = visit(node)
    user.sign.check()
    (tmp_path / "folder").mkdir()
    for path, before, message in [
        (user.write("huge", bytes(9 << 20)), None, "That is 9 MiB, and the service takes 8 MiB"),
        (user.write("large", bytes(7 << 20)), None, "quota"),
        (tmp_path / "folder", None, "If it is a folder, send the files in it."),
        (user.write("late", approved()), node.stop, STOPPED),
    ]:
        user.drop({"app.elf": approved()})
        expect(user.button("Download the signed file")).to_be_visible()
        if before:
            before()
        user.drop_paths([path])
        expect(user.status).to_contain_text(f"No result for {path.name}.")
        expect(user.status).to_contain_text(message)
        expect(user.cards).to_have_count(0)


def test_a_stopped_service_is_named_and_a_job_outlasts_it(visit, start, gate):
    node = start("--port", free_port()).ready()
    user = visit(node)
    user.drop({"app.elf": with_order(approved(), hold=gate)})
    expect(user.status).to_have_text("Verifying app.elf…")
    expect(user.rows).to_contain_text(["pending"])
    node.stop()
    expect(user.status).to_contain_text(STOPPED)
    expect(user.page.locator("#jobs-note")).to_contain_text(f"not up to date. {STOPPED}")

    gate.touch()
    node.start().ready()
    expect(user.titles).to_have_text("approved app.elf")
    expect(user.rows).to_contain_text(["approved"])
    expect(user.page.get_by_text(STOPPED)).to_have_count(0)

    node.stop()
    user.button("Show the full report").click()
    expect(user.cards.get_by_role("alert")).to_contain_text(STOPPED)


def test_a_token_that_is_revoked_meanwhile(visit, service, gate):
    user = visit(service)
    user.drop({"app.elf": with_order(approved(), hold=gate)})
    expect(user.rows).to_contain_text(["pending"])
    Tokens(service.store).revoke(user.token.id)
    expect(user.page.locator("#jobs-note")).to_contain_text("unknown or revoked")
    expect(user.status).to_contain_text(re.compile("unknown or revoked|1 cancelled"))


def test_another_token_sees_nothing_of_the_first(visit, service):
    user = visit(service)
    user.drop({"app.elf": approved()})
    expect(user.titles).to_have_text("approved app.elf")
    user.enter("another")
    expect(user.page.get_by_text("app.elf")).to_have_count(0)


def test_a_proxy_that_answers_in_the_services_place(visit, service):
    user = visit(service)
    for status, message in [(502, "error 502. Try again"), (200, "did not come from occlum-serve")]:
        answer = {"status": status, "body": "<h1>Log in</h1>"}
        user.page.route("**/v1/jobs?sign=*", lambda route, _, a=answer: route.fulfill(**a))
        user.drop({"app.elf": approved()})
        expect(user.status).to_contain_text(message)
