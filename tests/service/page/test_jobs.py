"""The page in Chromium: the list of jobs."""

from playwright.sync_api import expect

from tests.service.harness import approved, rejected, with_order


def test_a_pending_row_updates_by_itself_and_keeps_the_focus(visit, service, gate):
    user = visit(service)
    user.submit("slow.elf", with_order(rejected(), hold=gate))
    user.page.reload()
    expect(user.rows).to_contain_text(["pending"])
    user.rows.get_by_role("button", name="Cancel").focus()
    gate.touch()
    expect(user.rows).to_contain_text(["rejected"])
    expect(user.button("slow.elf")).to_be_focused()


def test_older_jobs_are_reached_searched_and_cancelled(visit, service, gate):
    user, data = visit(service), approved()
    user.submit("oldest.elf", with_order(approved(), hold=gate))
    newer = [f"app-{number}.elf" for number in range(21, 0, -1)]
    for name in reversed(newer):
        user.submit(name, data)
    user.page.reload()
    expect(user.names).to_have_text(newer[:20])
    user.button("Older jobs").click()
    expect(user.names).to_have_text(["app-1.elf", "oldest.elf"])
    expect(user.button("Older jobs")).to_be_hidden()
    user.rows.last.get_by_role("button", name="Cancel").click()
    expect(user.rows.last).to_contain_text("cancelled")
    user.button("Newer jobs").click()
    expect(user.names).to_have_text(newer[:20])

    search = user.page.get_by_label("File name")
    search.fill("OLDEST")
    search.press("Enter")
    expect(user.names).to_have_text(["oldest.elf"])
    user.button("oldest.elf").click()
    expect(user.cards).to_contain_text("No verdict: the file was cancelled.")
    search.fill("a&limit=1")
    search.press("Enter")
    expect(user.page.get_by_text("No job has a file whose name holds “a&limit=1”.")).to_be_visible()
    search.fill("")
    expect(user.names).to_have_text(newer[:20])


def test_the_job_that_is_shown_can_be_cancelled(visit, service, gate):
    user = visit(service)
    user.sign.check()
    user.drop({"slow.elf": with_order(approved(), hold=gate)})
    expect(user.status).to_have_text("Verifying slow.elf… What is approved will be signed.")
    user.button("Cancel this job").click()
    expect(user.titles).to_have_text("cancelled slow.elf")
    expect(user.rows.locator("td:nth-child(n+3)")).to_have_text(["cancelled", "not signed"])
