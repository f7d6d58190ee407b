"""`tokenloom ui` on a free port, and a headless Chromium that can reach nothing else."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 180_000  # milliseconds, which only a failure or a very slow machine uses up


@contextmanager
def served(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tokenloom", "ui", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            assert url in server.stdout.readline()
            yield url
        finally:
            server.send_signal(signal.SIGINT)


@contextmanager
def browsing(folder):
    chromium = shutil.which("chromium")
    if not chromium:
        reason = "chromium is not on the PATH"
        (pytest.fail if os.environ.get("TOKENLOOM_REQUIRE_DATA") else pytest.skip)(reason)
    # Routes cover the page's requests, and this the browser's own.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with served(folder) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = browser.new_page(base_url=url, viewport={"width": 1500, "height": 950})
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        yield page
        browser.close()


def see(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name).first.click()
