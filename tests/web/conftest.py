import pytest

from tests.support import browser


@pytest.fixture(scope="module")
def chromium():
    if not browser.executable():
        pytest.skip("Chromium is not installed")
    with browser.chromium() as launched:
        yield launched
