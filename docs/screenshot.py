"""Makes the README's picture from the demo project: python -m docs.screenshot"""

import tempfile
from pathlib import Path

from tests.support import browser
from tests.support.server import Server

with (
    tempfile.TemporaryDirectory() as folder,
    Server(Path(folder, "demo.db"), "--demo") as server,
    browser.chromium() as chromium,
):
    page = chromium.new_page(viewport={"width": 1280, "height": 1224})
    page.goto(f"{server.url}/compare?project=demo&a=@champion&b=boosted-trees&over=hour")
    browser.settle(page)
    page.screenshot(path=Path(__file__).with_name("comparison.png"))
