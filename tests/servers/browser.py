"""Headless Chromium, as the system has it installed."""

import shutil

import pytest

from tests.servers import missing


@pytest.fixture(scope="module")
def chromium():
    """For one module only, since Playwright keeps an event loop running on the test's thread."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Only loopback resolves, so the browser cannot reach out by itself.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=path, args=[rules, "--no-proxy-server"])
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """Fails the test on a script's error, or on anything that the page's content policy had to block."""
    context = chromium.new_context()
    page, problems = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", problems.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield page
    context.close()
    assert not problems
