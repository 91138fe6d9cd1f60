import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)  # the other worker may hold both cores


@pytest.fixture
def page():
    """A page of Chromium that reaches only this machine, and whose scripts must not fail."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed; see docs/development.md")

    def keep_local(route):
        is_local = urlsplit(route.request.url).hostname in ("127.0.0.1", None)
        route.continue_() if is_local else route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.route("**/*", keep_local)
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        browser.close()
