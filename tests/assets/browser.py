"""A headless Chromium that can reach `tokenloom ui`, or open a page's file, and nothing else."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.assets.server import PATIENCE, served


@contextmanager
def _browser():
    chromium = shutil.which("chromium")
    if not chromium:
        reason = "chromium is not on the PATH"
        (pytest.fail if os.environ.get("TOKENLOOM_REQUIRE_DATA") else pytest.skip)(reason)
    # Routes cover the page's requests, and this the browser's own.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        yield browser
        browser.close()


@contextmanager
def browsing(folder):
    with _browser() as browser, served(folder) as server:
        url = server.url
        page = browser.new_page(base_url=url, viewport={"width": 1500, "height": 950})
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield page


@contextmanager
def opened(path, width=1280):
    """Open a page that we wrote. It must log no error, load nothing and fit the width."""
    with _browser() as browser:
        page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
        expect.set_options(timeout=30_000)  # as for an action, since a file waits for no server
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda each: each.url.startswith("http") and faults.append(each.url))
        page.goto(path.as_uri())
        yield page
        assert faults == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def see(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name).first.click()
