"""The system's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


def executable():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = [
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        browser = playwright.chromium.launch(executable_path=executable(), args=quiet)
        yield browser
        browser.close()


def settle(page):
    """Waits until every chart is drawn and every late part has arrived."""
    page.wait_for_load_state()
    page.locator("[data-chart]:not([data-drawn]), [data-fragment]:has-text('Searching')").first.wait_for(
        state="detached"
    )
