"""What the pages say when something is wrong, and putting it right from them."""

import os
import time
from pathlib import Path

import pytest

from hinny import Job, JobFailed, Unavailable
from hinny.operations import health as model
from tests.cli.command import hinny, lines, one, posted, write_job, write_ledger
from tests.servers import wait_until
from tests.triggers.serving import serving, statuses

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


def visit(page, address, path=""):
    page.goto(address.replace("/?", f"/{path}?"))


def click(page, text):
    page.get_by_text(text, exact=True).click()


def test_a_job_whose_ticks_raise_whose_run_is_overdue_or_whose_file_breaks_is_not_green(
    page, address, folder, monkeypatch
):
    write_job("""
        job = Job("sync")
        job.schedule(every=0.2)

        @job.input
        def rows():
            if not Path("url").exists():
                raise UsageError("SHOP_URL is <b>not</b> set.")
            return [1]
    """)
    with serving(folder, "job.py") as server:
        server.until("SHOP_URL")
        visit(page, address)
        expect(page.locator("h1")).to_have_text("1 job needs attention")
        expect(page.locator(".problems")).to_contain_text("SHOP_URL is <b>not</b> set.")
        Path("url").touch()
        expect(page.locator("h1")).to_have_text("Nothing needs attention")
        server.stop()
    monkeypatch.setattr(model, "_OVERDUE_UNSERVED", 0)
    Path("job.py").write_text("import gone_module")
    hinny("serve", "job.py", exits=2)
    page.reload()
    expect(page.locator(".problems")).to_contain_text("but no process serves it")
    expect(page.locator(".problems")).to_contain_text("No module named 'gone_module'")


def test_a_clean_file_hides_neither_one_with_failures_nor_one_that_was_unreadable(page, address, folder):
    write_job("""
        job = Job("drops", max_failed_records=-1)
        job.watch("in", archive="done", errors="bad", settle=0, every=0.05)
        job.step(lambda row: int(row["n"]))
    """)
    os.mkdir("in")
    with serving(folder, "job.py") as server:
        for content in (b"n\nx\n", b"n\n\xff\xfe\xfd\n", b"n\n1\n"):
            Path("next").write_bytes(content)
            os.rename("next", "in/tx.csv")
            server.until(lambda: not os.listdir("in"))
        assert statuses() == ["completed_with_failures", "failed", "completed"]
        visit(page, address)
        expect(page.locator(".problems li")).to_contain_text(
            ["The file tx.csv failed, and is now", "1 failed of 1"]
        )
        page.get_by_role("button", name="Dismiss").first.click()
        expect(page.locator(".problems li")).to_have_count(1)
        page.locator(".problems a").click()
        page.get_by_role("button", name="Dismiss").dblclick()
        expect(page.get_by_role("button", name="Dismiss")).to_have_count(0)
        click(page, "hinny")
        expect(page.locator("h1")).to_have_text("Nothing needs attention")


def test_after_a_failed_poll_an_empty_one_makes_the_job_healthy_and_is_shown(page, address, folder):
    write_job("""
        job = Job("feed")
        job.schedule(every=0.3)
        job.input(lambda: Watermarked(lambda since: [] if Path("up").exists() else 1 / 0, "id"))
    """)
    with serving(folder, "job.py") as server:
        server.until("Ended as failed")
        visit(page, address)
        expect(page.locator("h3 .badge")).to_have_text("needs attention")
        Path("up").touch()
        expect(page.locator("h1")).to_have_text("Nothing needs attention")
        expect(page.locator(".job")).to_contain_text("A poll last found nothing new just now.")
        click(page, "It is being served")
        expect(page.locator("#health tbody td")).to_contain_text(["every 0.3s", "yes", "just now"])


def test_a_step_that_waits_out_an_outage_is_shown_with_what_for_and_since_when(page, address):
    def store(row):
        raise Unavailable("The warehouse does not answer.")

    job = Job("patient")
    job.step(store)
    handle = job.submit([1])
    try:
        wait_until(lambda: one("show", "last")["wait"])
        since = time.strftime("%H:%M:%S", time.localtime(one("show", "last")["wait"]["since"]))
        for path in ("", "instances/1"):
            visit(page, address, path)
            expect(page.locator("main .badge").first).to_have_text("waiting")
            expect(page.locator("main")).to_contain_text("store has been waiting for its target since")
            assert since in page.inner_text("main") and "does not answer." in page.inner_text("main")
    finally:
        handle.stop()
        with pytest.raises(JobFailed):
            handle.wait()


def test_a_fix_in_an_earlier_step_is_reached_from_the_start_and_a_double_click_is_one_retry(page, address):
    write_job("""
        job = Job("prices", max_failed_records=-1)
        job.input(lambda: [1])
        job.step(lambda n: n if Path("fixed").exists() else 0, name="convert")
        job.step(lambda n: print("dividing by", n) or 1 / n, name="divide")
    """)
    hinny("run", "job.py", exits=3)
    Path("fixed").touch()
    visit(page, address, "instances/1")
    answers = page.evaluate("""() => {
        const form = document.getElementById("retry").form;
        return Promise.all([1, 2].map(() => fetch(form.action, {method: "POST"}).then((it) => it.status)));
    }""")
    assert answers == [200, 200]
    page.reload()
    expect(page.locator("#notices")).to_contain_text(
        "If the fix lies in an earlier step, retry from the start."
    )
    click(page, "Retry from the start")
    page.get_by_role("button", name="Send them through every step").dblclick()
    expect(page.locator("h1 .badge")).to_have_text("completed")
    expect(page.locator(".log summary")).to_contain_text(["retry from the start", "retry"])
    expect(page.locator(".log")).to_have_count(2)
    page.locator(".log summary").last.click()
    expect(page.locator(".log pre").last).to_contain_text("dividing by 0")
    assert [each["pass"] for each in one("show", "last", "--record", 1)["steps"]] == [1, 1, 2, 3, 3]


def test_retry_says_what_it_passes_over_and_offers_to_send_the_unknown_outcomes(page, address):
    write_job("""
        job = Job("payments", max_failed_records=-1)
        job.input(lambda: files.read("tx.csv"))

        @job.step(at_most_once=True)
        def pay(row):
            if not Path("up").exists():
                raise OutcomeUnknown("The bank hung up.")
    """)
    Path("tx.csv").write_text("id,amount\n1,5\n2,5,5\n")
    hinny("run", "job.py", exits=3)
    Path("up").touch()
    visit(page, address, "instances/1")
    expect(page.locator("#notices")).to_contain_text("1 record whose call may or may not have happened, and")
    expect(page.locator("#notices")).to_contain_text("1 row that could not be parsed")
    expect(page.get_by_role("button", name="Retry the failures")).to_have_count(0)
    click(page, "Retry the unknown outcomes")
    click(page, "Send them anyway")
    expect(page.locator("#notices")).to_contain_text("has ended, with 1 record still failed")
    click(page, "record 2")
    page.get_by_label("The row's text").fill("2,5.5")
    click(page, "Send it again")
    expect(page.locator("h1 .badge")).to_have_text("successful")
    assert one("show", "last", "--record", 2)["mended_input"] == {"id": "2", "amount": "5.5"}


def test_a_record_tells_text_from_text_with_a_space_and_from_a_number(page, address):
    row = {"a": "EUR ", "b": "EUR", "c": 1, "d": "1", "e": "", "f": None, "g": "null", "h": "E\xa0U\u200b"}
    Job("spellings").run([row])
    shown = ['"EUR "', '"EUR"', "1", '"1"', '""', "null", '"null"', '"E\\xa0U\\u200b"']
    visit(page, address, "instances/1/records/1")
    assert page.locator(".data dd").all_inner_texts() == shown
    visit(page, address, "instances/1/records")
    assert page.locator(".pair code").all_inner_texts() == shown
    printed = hinny("show", "last", "--record", 1).stdout
    assert all(f"  {name}  {shown['abcdefgh'.index(name)]}\n" in printed for name in "acdefgh")


def test_a_record_is_mended_by_field_twice_and_its_page_has_both_mends(page, address):
    write_job("""
        from dataclasses import dataclass

        @dataclass
        class Order:
            count: int
            currency: str
            card: str
            note: str

        job = Job("orders", max_failed_records=-1, redact=["card"])
        job.input(lambda: [Order(2, "EUR", "1", ""), Order(0, "EUR ", "41110000", "\\none\\r\\n\\ud83d")])
        job.step(lambda it: {"EUR": 1}[it.currency] / it.count and Path("got").write_text(ascii(it)))
    """)
    hinny("run", "job.py", exits=3)
    visit(page, address, "instances/1/records/2")
    assert "41110000" not in page.content()
    for field, text, answer in [("count", "many", "was not sent again"), ("currency", "EUR", "still failed")]:
        page.get_by_label(field, exact=True).fill(text)
        click(page, "Send it again")
        expect(page.locator("#notices")).to_contain_text(answer)
    page.get_by_label("count").fill("3")
    click(page, "Send it again")
    expect(page.locator("h1 .badge")).to_have_text("successful")
    assert page.locator(".mended .changed").all_inner_texts() == ['"EUR"', "3"]
    assert (
        Path("got").read_text() == r"Order(count=3, currency='EUR', card='41110000', note='\none\r\n\ud83d')"
    )


def test_the_failures_are_mended_by_upload_and_a_second_upload_of_that_download_undoes_nothing(page, address):
    write_ledger(["1", "x", "y"])
    hinny("run", "job.py", exits=3)
    visit(page, address, "instances/1")
    click(page, "Download the failures")
    with page.expect_download() as download:
        click(page, "CSV")
    first = download.value.path().read_text()

    def upload(text, answer):
        page.get_by_label("Mended file").set_input_files(
            {"name": "bad (1).csv", "mimeType": "text/csv", "buffer": text.encode()}
        )
        click(page, "Upload and retry")
        expect(page.locator("main")).to_contain_text(answer)

    upload(first.replace("ledger/", "other/"), "is from other/")
    upload(first.replace("2,x,", "20,x,").replace("3,y,", "3,3,"), "with 1 record still failed")
    upload(first.replace("2,x,", "2,2,"), "3 successful")
    assert posted() == [1, 3, 20] and lines("failures", "last") == []
    expect(page.locator(".log").first).to_contain_text("Kept an earlier mend")


def test_a_link_holds_no_token_and_opens_for_a_colleague_once_signed_in(page, address, chromium):
    token = address.partition("token=")[2]
    job = Job("sums", max_failed_records=-1)
    job.step(lambda n: 1 / n)
    job.run([1, 0])
    page.goto(address)
    for link in ("sums", "record 2"):
        assert token not in page.url + page.content()
        page.get_by_role("link", name=link, exact=True).click()
    assert page.url.endswith("/instances/1/records/2") and page.evaluate("document.cookie") == ""
    with chromium.new_context() as browser:
        colleague = browser.new_page()
        assert colleague.goto(page.url).status == 401 and "sums" not in colleague.content()
        for typed, shown in (("wrong", "not this console's token"), (token, "Record 2")):
            colleague.get_by_label("Token").fill(typed)
            colleague.keyboard.press("Enter")
            expect(colleague.locator("main")).to_contain_text(shown)
        assert colleague.url == page.url and browser.new_page().goto(page.url).ok


def test_on_a_phone_a_whole_row_can_be_tapped(address, chromium):
    job = Job("sums", max_failed_records=-1)
    job.step(lambda n: 1 / n)
    job.run([1, 0])
    with chromium.new_context(viewport={"width": 360, "height": 700}, has_touch=True) as browser:
        page = browser.new_page()
        for path, leads_to in [("", ""), ("/1", "/records/2"), ("/1/records", "/2")]:
            visit(page, address, f"instances{path}")
            row = page.locator(".folds tbody tr").last
            box = row.bounding_box()
            row.tap(position={"x": box["width"] - 5, "y": box["height"] - 5})
            page.wait_for_url(f"**/instances{path or '/1'}{leads_to}")
