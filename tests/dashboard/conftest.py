import os
from contextlib import ExitStack

import pytest

from tests.dashboard.browsing import BROWSER, Tab, find_browser, launched
from tests.service.conftest import s3  # noqa: F401
from tests.service.harness import Server, line
from tests.service.lab import Lab


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("dashboard"), slice_seconds=0.1, threads=1) as started:
        yield started


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A server with users."""
    with Lab(tmp_path_factory.mktemp("lab"), slice_seconds=0.1) as started:
        started.public = started.server()
        started.admin = started.user(started.public, "admin", admin=True)
        started.member = started.user(started.public, "member", stored_bytes=10**9)
        started.job_id = started.member.run(line() | {"name": "a/line"})
        yield started


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop while it lives
def browser():
    if not find_browser():
        reason = f"there is no `{BROWSER}` on PATH"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    with launched() as started:
        yield started


@pytest.fixture
def new_tab(browser):
    """Every test fails if its page logs an error, or asks anything of another host."""
    tabs = []
    with ExitStack() as stack:

        def open_tab(url, **options):
            tabs.append(Tab(browser, url, **options))
            stack.callback(tabs[-1].close)
            return tabs[-1]

        yield open_tab
        for tab in tabs:
            assert tab.errors == []
            assert [r.url for r in tab.requests if not r.url.startswith(f"{tab.url}/")] == []


@pytest.fixture
def tab(new_tab, server):
    return new_tab(server.url)
