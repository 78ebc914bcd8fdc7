"""A real server and a real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import find_chromium, serve_app

TIMEOUT_MS = 90_000  # the first run on a fresh machine compiles the kernels


@pytest.fixture(scope="module")
def browser():
    """Per module: while it is open, Playwright runs an event loop that other tests would collide with."""
    path = find_chromium()
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def server(browser):
    """The URL of a server that the tests share."""
    with serve_app() as url:
        yield url


@pytest.fixture
def page(browser):
    """A tab in a new browser context. The test fails if a script on it throws."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        tab, errors = context.new_page(), []
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
