"""A real browser. Any script error, native dialog or request to another host is a fault."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 240_000

needs_a_browser = pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")


@contextlib.contextmanager
def browsing():
    """Gives a function that opens a page, with cookies of its own."""
    complaints = []

    def check_host(request):
        if request.url.startswith("http") and urlsplit(request.url).hostname != "127.0.0.1":
            complaints.append(request.url)

    def check_line(line):
        if line.type == "error" and "the server responded with a status of 4" not in line.text:
            complaints.append(line.text)

    def new_page(**options):
        page = browser.new_context(**options).new_page()
        page.set_default_timeout(PATIENCE_MS)
        for event in ("dialog", "pageerror"):
            page.on(event, lambda cause: complaints.append(cause))
        page.on("console", check_line)
        page.on("request", check_host)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        expect.set_options(timeout=PATIENCE_MS)
        yield new_page
    assert complaints == []


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("API token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page


def press(page, name, *, confirm=None):
    """The button of this name, and then that of its confirmation."""
    page.get_by_role("button", name=name, exact=True).first.click()
    if confirm:
        page.locator("#confirm").get_by_role("button", name=confirm).click()
