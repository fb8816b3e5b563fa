"""The machine's own Chromium or Firefox, driven by Playwright, and what each of its tabs did."""

import os
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 375, "height": 740}
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}

expect.set_options(timeout=30_000)


# `firefox` is the machine's own, driven over WebDriver BiDi. docs/dashboard.md has the versions.
BROWSER = os.environ.get("TEST_BROWSER", "chromium")


def find_browser():
    return next(filter(None, map(shutil.which, (BROWSER, f"{BROWSER}-browser"))), None)


@contextmanager
def launched():
    with sync_playwright() as playwright:
        if BROWSER == "firefox":
            browser = playwright.firefox.launch(
                executable_path=find_browser(),
                channel="moz-firefox",
                firefox_user_prefs=_FIREFOX_OFFLINE,
            )
        else:
            browser = playwright.chromium.launch(executable_path=find_browser(), args=_OFFLINE)
        yield browser
        browser.close()


def job_on(page):
    expect(page).to_have_url(re.compile(r"#/jobs/\w+"))
    return re.search(r"#/jobs/(\w+)", page.url)[1]


def signed_in(new_tab, user, address):
    tab = new_tab(user.url)
    tab.open(address)
    tab.sign_in(user.token)
    expect(tab.page.get_by_text("Sign out")).to_be_visible()
    tab.excuse("status of 401")
    return tab


class Tab:
    """A first visit: a page with nothing stored or cached."""

    def __init__(self, browser, url, viewport=DESKTOP, **options):
        self.url = url.rstrip("/")
        self.context = browser.new_context(viewport=viewport, **options)
        self.page = self.context.new_page()
        self.errors, self.requests, self.replies = [], [], []
        self.context.on("request", lambda request: self.requests.append(request))
        self.context.on("response", lambda reply: self.replies.append(reply))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._log)

    def _log(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def open(self, address=""):
        self.page.goto(f"{self.url}/#/{address}")
        return self.page

    def sign_in(self, token, lasting=False):
        self.page.get_by_label("Stay signed in").set_checked(lasting)
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def choose(self, name, content, inside=None):
        """Give the page a file, as its chooser would."""
        content = content.encode() if isinstance(content, str) else content
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        (inside or self.page).locator("input[type=file]").set_input_files(file)

    def saved(self, text, inside=None):
        with self.page.expect_download() as download:
            self.press(text, inside)
        return download.value

    def part(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def press(self, text, inside=None):
        (inside or self.page).get_by_role("button", name=text, exact=True).click()

    def plot(self, title):
        """The plot under this title, once it has been drawn."""
        figure = self.part(title).get_by_role("img")
        expect(figure.locator(".trace").first).to_be_attached()
        return figure

    def plotted(self, title):
        """The traces that Plotly holds."""
        return self.plot(title).locator(".plot").evaluate("plot => plot.data")

    def scrolls_sideways(self):
        return self.page.locator("html").evaluate("page => page.scrollWidth > page.clientWidth")

    def excuse(self, *texts):
        """Chromium logs each request that fails, though the page may have expected it."""
        self.errors = [error for error in self.errors if not any(text in error for text in texts)]

    def close(self):
        self.context.close()
