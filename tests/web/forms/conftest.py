import pytest


@pytest.fixture
def page(chromium):
    """Refused requests are expected here, so only a script's error or a dialog fails the test."""
    context, faults = chromium.new_context(ignore_https_errors=True), []
    opened = context.new_page()
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("dialog", lambda dialog: faults.append(dialog))
    yield opened
    context.close()
    assert faults == []
