"""A headless Chromium that can reach `tokenloom ui` and nothing else."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.assets.server import PATIENCE, served


@contextmanager
def browsing(folder):
    chromium = shutil.which("chromium")
    if not chromium:
        reason = "chromium is not on the PATH"
        (pytest.fail if os.environ.get("TOKENLOOM_REQUIRE_DATA") else pytest.skip)(reason)
    # Routes cover the page's requests, and this the browser's own.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with served(folder) as server, sync_playwright() as playwright:
        url = server.url
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = browser.new_page(base_url=url, viewport={"width": 1500, "height": 950})
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield page
        browser.close()


def see(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name).first.click()
