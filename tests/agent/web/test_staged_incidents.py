"""`make incidents` in Chromium, in a namespace so that no other test's agent sees them."""

import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from htl_trainer.lab.namespace import Namespace
from tests.support.programs import page_link, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.needs("chromium", "ip")]
expect.set_options(timeout=150_000)
CAUSES = "slow_responses", "peer_not_reading", "connect_refused", "accept_queue_full"


def test_each_incident_shows_with_its_flows(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "htl_trainer.testbed.incidents"]
    with (
        Namespace() as namespace,
        namespace.entered(),
        sync_playwright() as playwright,
        log.open("w") as errors,
        subprocess.Popen(command, stderr=errors) as staging,
    ):
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            wait_for(lambda: "accept_queue_full (critical)" in log.read_text(), "the last", 200)
            page.goto(page_link(re.search(r"page at http://(\S+)/", log.read_text())[1]))
            for cause in CAUSES:
                expect(page.locator(".finding", has_text=cause).first).to_be_visible()
            expect(page.locator(".finding", has_text=":8080").first).to_contain_text("db:5432")
            expect(page.locator(".finding").first).to_contain_text("critical")
            page.locator(".finding", has_text="peer_not_reading").get_by_text("its flows").click()
            expect(page.locator("#flows tbody tr")).to_have_text([re.compile("stalled.*log-ship")])
            page.locator("#search").fill("shop-worker db")
            expect(page.locator("#flows-pages")).to_contain_text("1 to 6 of 6")
        finally:
            staging.terminate()
    assert "Traceback" not in log.read_text()
