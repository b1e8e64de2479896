from pathlib import Path

import pytest

from hinny import Job
from hinny.console import searching
from tests.cli.command import hinny, write_job

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script><b>bold</b>"

NIGHTLY = f"""
job = Job("nightly", max_failed_records=-1, block_size=10, max_concurrency=1)

@job.input
def transactions():
    return [{{"id": f"tx-{{n}}", "memo": {MARKUP!r} if n == 347 else "rent"}} for n in range(1, 601)]

@job.step
def enrich(tx, record):
    while record.number > 400 and not os.path.exists("open"):
        time.sleep(0.01)
    if record.number % 100 == 47 and not os.path.exists("mended"):
        raise LookupError(f"No customer for {{tx['memo']}}")
"""


def test_an_operator_watches_a_job_finds_a_record_and_retries_the_failures(page, address, start):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    expect(page.locator("h1")).to_have_text("No job has run yet")
    write_job(NIGHTLY)
    process = start("run", "job.py")
    page.get_by_role("link", name="nightly", exact=True).click()
    expect(page.locator("h1")).to_contain_text("running")
    expect(page.locator("#pending")).to_have_text("200")
    page.get_by_label("Record number").fill("347")

    Path("open").touch()
    expect(page.locator("h1")).to_contain_text("completed with failures")
    expect(page.locator("#failed")).to_have_text("6")
    assert process.wait() == 3

    # What was typed has outlasted the updates.
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Record 347 failed")
    expect(page.locator(".data dd").nth(1)).to_have_text(f'"{MARKUP}"')
    expect(page.locator("pre.error")).to_have_text(f"LookupError: No customer for {MARKUP}")
    assert page.locator("main img, main script").count() == 0

    page.go_back()
    Path("mended").touch()
    page.get_by_role("button", name="Retry the failures").click()
    expect(page.locator("#successful")).to_have_text("600")
    expect(page.locator("#failed")).to_have_text("0")
    expect(page.locator("h1 .badge")).to_have_text("completed")
    assert all(url.startswith(address.partition("?")[0]) for url in asked)


def test_a_job_is_stopped_resumed_and_cancelled_by_keyboard(page, address, start):
    write_job("""
        job = Job("endless", block_size=1)
        job.input(lambda: range(10_000))
        job.step(lambda number: time.sleep(0.1))
    """)
    process = start("run", "job.py")
    page.goto(address)
    page.get_by_role("link", name="endless", exact=True).press("Enter")
    expect(page.get_by_text("Time left")).to_be_visible()
    page.get_by_role("button", name="Stop").press("Enter")
    assert process.wait() == 4
    page.get_by_role("button", name="Resume").press("Enter")
    try:
        expect(page.locator("h1 .badge")).to_have_text("running")
        page.get_by_text("Cancel", exact=True).press("Enter")
        page.keyboard.press("Tab")
        # The open menu and the focus outlast an update.
        expect(page.locator("#pending")).not_to_have_text(page.locator("#pending").inner_text())
        page.keyboard.press("Enter")
        expect(page.locator("h1 .badge")).to_have_text("cancelled")
    except BaseException:
        hinny("cancel", "last")
        raise


def test_a_long_search_goes_on_by_itself_and_the_failures_download(page, address, monkeypatch):
    monkeypatch.setattr(searching, "_SECONDS", 0)
    job = Job("big", max_failed_records=-1)
    job.step(lambda row: 1 / row["n"])
    job.run({"n": n, "city": "Bern" if n in (5, 990) else "Basel"} for n in range(1000))
    page.goto(address)
    page.get_by_role("link", name="big", exact=True).click()
    page.get_by_text("Download the failures").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().splitlines()[1].startswith("0,Basel,1,")
    page.get_by_label("Value").fill("Bern")
    page.keyboard.press("Enter")
    expect(page.locator("#found a")).to_have_text(["6", "991"])
    expect(page.get_by_text("There are no more.")).to_be_visible()


def test_every_page_fits_a_phone(page, address):
    job = Job("long" * 20, max_failed_records=-1)
    job.step(
        lambda row: row["x" * 300], name="step" * 12, accept=lambda row: "a_very_long_condition" not in row
    )
    job.run([{"field" * 20: "value" * 200}], params={"path": "/folder" * 40})
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("", "instances", "instances/1", "instances/1/records", "instances/1/records/1"):
        assert page.goto(address.replace("/?", f"/{path}?")).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
