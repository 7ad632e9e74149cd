"""The dialogs and a saved report in the system's Firefox, which Playwright cannot drive."""

import shutil

import pytest
from marionette_driver import By, Wait, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.support.server import free_port

PAIRS = {"actual": [4, 8, 9], "predicted": [5, 6, 9]}

# Marionette's own profile turns off updates, remote settings and the captive-portal check.
OFFLINE = {
    "network.dns.disabled": True,  # The test server has an address, and needs no name.
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
}


class Tab:
    def __init__(self, driver):
        self.driver = driver

    def wait_for(self, script, *arguments):
        # A page that is being replaced fails the script.
        wait = Wait(self.driver, 60, 0.05, ignored_exceptions=errors.JavascriptException)
        return wait.until(
            lambda driver: driver.execute_script(
                f"return document.readyState === 'complete' && {script}", arguments
            ),
            message=f"{script} with {arguments}",
        )

    def find(self, selector, text=""):
        """The first such element that is shown and has this text."""
        return self.wait_for(
            "[...document.querySelectorAll(arguments[0])]"
            ".find((each) => each.checkVisibility() && each.textContent.includes(arguments[1]))",
            selector,
            text,
        )

    def click(self, text):
        self.find("dialog[open] button" if self.has_dialog() else "button, a", text).click()

    def has_dialog(self):
        return bool(self.driver.find_elements(By.CSS_SELECTOR, "dialog[open]"))

    def fill(self, selector, text):
        field = self.find(f"dialog {selector}")
        field.clear()
        field.send_keys(text)

    def save(self, text):
        """Clicks, and waits for the page that follows."""
        self.driver.execute_script("document.body.dataset.old = true")
        self.click(text)
        self.find("body:not([data-old])")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    folder = str(tmp_path_factory.mktemp("firefox"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", folder)  # Firefox writes there, and as root refuses another user's.
        driver = Marionette(
            bin=program, app="fxdesktop", port=free_port(), headless=True, prefs=OFFLINE, gecko_log=folder
        )
    try:
        driver.start_session()
        yield Tab(driver)
    finally:
        driver.cleanup()
        driver.instance.profile.cleanup()  # Closing makes a fresh profile, for a restart.


def test_edits_are_discarded_or_kept_as_typed(tab, client):
    run = client.log("a", **PAIRS, params={"python": 3, "seed": 0})
    tab.driver.navigate(run.url)
    tab.click("Edit labels")
    tab.fill("[name=name]", "b" + Keys.ESCAPE)
    tab.wait_for("!document.querySelector('dialog[open]')")
    tab.click("Edit labels")
    tab.fill("[name=unit]", "km")
    tab.click("Cancel")
    tab.click("Edit labels")
    tab.fill("[aria-label='Value of python']", "3.10")
    tab.fill("[aria-label='Value of seed']", str(2**53 + 1))
    tab.save("Save")
    edited = client.run("a@1")
    assert (edited["params"], edited["unit"]) == ({"python": "3.10", "seed": 2**53 + 1}, None)


def test_actuals_are_saved_at_the_first_click_and_undone(tab, client, tmp_path):
    tab.driver.navigate(client.log("eta", predicted=[30, 12], id=[1, 2], dataset="d").url)
    (file := tmp_path / "late.csv").write_text("order,actual\n1,28\n")
    tab.click("Upload actuals")
    tab.find("[type=file]").send_keys(str(file))
    tab.find("[role=alert]", "“Id columns”")
    tab.fill("[name=id]", "order")
    tab.save("Save the actuals")
    assert client.run("eta")["pending"] == 1
    tab.save("Posts of actuals")
    tab.click("Undo")
    tab.save("Undo the post")
    assert client.run("eta")["pending"] == 2


def test_a_metric_is_defined_and_deleted(tab, client):
    tab.driver.navigate(client.log("a", **PAIRS).url)
    tab.click("Define a metric")
    tab.fill("[name=formula]", "mean(7 * abs_error)")
    tab.fill("[name=metric]", "cost")
    tab.find("[role=status]", "On this run it is 7")
    tab.save("Define")
    tab.click("Own metrics")
    tab.click("Delete")
    tab.save("Delete the metric")
    assert "cost" not in client.run("a").metrics


def test_a_run_is_pinned_and_deleted(tab, client):
    tab.driver.navigate(client.log("a", **PAIRS).url)
    tab.click("Pin an alias")
    tab.fill("[name=alias]", "champion" + Keys.ENTER)
    tab.click("Unpin @champion")
    tab.find("form:not([aria-busy]) [role=status]", "is unpinned")
    tab.save("Close")
    tab.find("[data-open=delete]").click()
    tab.save("Delete for good")
    assert len(client.runs()) == 0


def test_a_saved_report_draws_its_charts(tab, client, tmp_path):
    run = client.log("<b>a</b>", **PAIRS)
    tab.driver.navigate(run.save(tmp_path / "report.html").as_uri())
    tab.find("h1", "<b>a</b>")
    tab.find("[data-drawn] canvas")
    tab.wait_for("!document.querySelector('[data-chart]:not([data-drawn])')")
