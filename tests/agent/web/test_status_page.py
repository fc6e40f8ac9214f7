"""The status page, in Chromium."""

import re
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from htl_agent.web.status import CollectorHealth
from tests.support.eventful_agent import GAP, INCIDENT, MARKUP, eventful_agent
from tests.support.programs import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.needs("chromium")]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def agent(tmp_path):
    with eventful_agent(tmp_path) as running:
        running.status = replace(running.status, findings=[], collectors={})
        running.url = f"http://{running.web.address}/"
        yield running


@pytest.fixture
def page(browser):
    with closing(browser.new_page(timezone_id="Asia/Kolkata")) as page:
        page.set_default_timeout(120_000)
        complaints, page.asked = [], []
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda it: "Policy" in it.text and complaints.append(it.text))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
        assert not complaints


def test_it_follows_the_agent_until_that_is_gone_and_asks_no_one_else(page, agent):
    page.goto(agent.url)
    expect(page.locator("#headline")).to_have_text("Nothing is wrong")
    collectors = {"disks": CollectorHealth(9, 1, f"no {MARKUP}")}
    agent.status = replace(agent.status, collectors=collectors)
    expect(page.locator("#problems")).to_have_text(f"The disks collector is down: no {MARKUP}")
    assert "Permission is hereby granted" in page.request.get(f"{agent.url}license").text()
    agent.web.close()
    expect(page.locator("#headline")).to_have_text("No data. The agent does not answer.")
    assert all(url.startswith(agent.url) for url in page.asked)


def test_the_keyboard_reaches_a_past_incident_and_its_url_shows_it_again(page, agent):
    page.goto(f"{agent.url}?span=3600")
    expect(page.locator("#findings")).to_contain_text("after 119 s: db:5432 Packets are lost")
    page.locator("#lanes a.warning").press("Enter")
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")
    page.goto(page.url)
    expect(page.locator(".finding")).to_contain_text(f"Next: run mtr{MARKUP}")
    expect(page.locator("#responses")).to_contain_text("199 ms in the peer, 1 ms in the network")
    expect(page.locator("#services-tiles")).to_contain_text("room left35%")
    expect(page.locator("#services-tiles")).to_contain_text(f"{MARKUP}_rxpck/s +1.5 ms")
    expect(page.locator("#host .u-legend").first).to_contain_text("not idle95%")
    expect(page.locator("#flows-table")).to_contain_text("[2001:db8::7]:50412")
    assert page.locator("img").count() == 0
    page.get_by_text("Back to now").click()
    expect(page.locator("#headline")).to_have_text("Nothing is wrong")
    page.go_back()
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")


def test_charts_show_values_under_the_pointer_zoom_and_pick_a_moment(page, agent):
    page.goto(f"{agent.url}?at={agent.began - 600}&until={agent.began}&span=3000")
    expect(page.locator("#headline")).to_have_text("No finding was open")
    chart = page.locator("#host .u-over").first
    chart.hover()
    box = chart.bounding_box()

    def point(ago):
        return box["x"] + box["width"] * (1 - ago / 3000), box["y"] + 50

    page.mouse.move(*point(INCIDENT[60]))
    expect(page.locator("#host .u-legend").first).to_contain_text("not idle95%")
    page.mouse.click(*point(GAP[150]))
    expect(page.locator("#headline")).to_have_text("No data for this moment")
    expect(page.locator("#services-tiles figure")).to_have_count(0)
    chart.hover()
    box = chart.bounding_box()
    page.mouse.move(*point(INCIDENT[60] + 300))
    page.mouse.down()
    page.mouse.move(*point(INCIDENT[60] - 300), steps=3)
    page.mouse.up()
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")
    assert int(re.search(r"span=(\d+)", page.url)[1]) == pytest.approx(600, abs=30)


def test_a_typed_time_is_the_browsers_and_a_broken_url_is_the_present(page, agent):
    page.goto(f"{agent.url}?at=soon&span=-4&skip=x&sort=size&until=9")
    expect(page.locator("#headline")).to_have_text("Nothing is wrong")
    page.locator("#picker").fill("2026-03-01T05:30:07")
    expect(page).to_have_url(re.compile(r"\?at=2026-03-01T00:00:07Z$"))
    expect(page.locator("#headline")).to_have_text("No data for this moment")


def test_it_fits_a_narrow_dark_screen(page, agent):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{agent.url}?at={agent.began - INCIDENT[30]}")
    expect(page.locator("#flows-table")).to_contain_text("loss")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_staged_incidents_show_with_their_flows(page, tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "htl_trainer.testbed.incidents"]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as staging:
        try:
            page.goto(wait_for(lambda: re.search(r"page at (\S+)", log.read_text()), "a page")[1])
            for cause in (
                "slow_responses",
                "peer_not_reading",
                "connect_refused",
                "accept_queue_full",
            ):
                expect(page.locator(".finding", has_text=cause).first).to_be_visible()
            expect(page.locator(".finding").first).to_contain_text("critical")
            page.locator(".finding", has_text="peer_not_reading").get_by_text("its flows").click()
            expect(page.locator("#flows tbody tr")).to_have_text([re.compile("stalled.*log-ship")])
            page.locator("#search").fill("shop-worker db")
            expect(page.locator("#flows-pages")).to_contain_text("1 to 6 of 6")
        finally:
            staging.terminate()
    assert "Traceback" not in log.read_text()
