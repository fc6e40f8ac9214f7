"""The status page, in Chromium."""

import re
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from htl_agent.core.findings import Finding
from htl_agent.core.records import PredictionRecord
from htl_agent.latency.status import CapacityStatus, LabelStatus, ServiceStatus
from htl_agent.web.status import CollectorHealth
from tests.support.eventful_agent import GAP, INCIDENT, MARKUP, eventful_agent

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
    expect(page.locator("#findings")).to_contain_text(
        "after 119 s: db:5432 \u2013 Packets are lost"
    )
    page.locator("#lanes a.warning").press("Enter")
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")
    page.goto(page.url)
    expect(page.locator(".finding")).to_contain_text(f"Next: run mtr{MARKUP}")
    expect(page.locator("#responses")).to_contain_text("peer 199 ms + network 1 ms")
    expect(page.locator("#services-tiles")).to_contain_text("room left35%")
    expect(page.locator("#services-tiles")).to_contain_text(f"network traffic +1.5 ms, {MARKUP}")
    expect(page.locator("#services-tiles .u-legend")).to_contain_text(re.compile("predicted4"))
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


def test_hundreds_of_findings_leave_the_worst_in_sight(page, agent):
    words = {"cause": "loss", "title": "Packets are lost", "evidence": "9%", "next_step": "mtr"}
    severities = ["critical", *["warning"] * 199, *["info"] * 200]
    findings = [
        Finding(severity=severity, subject=f"db{number}:5432", start=agent.began, **words)
        for number, severity in enumerate(severities)
    ]
    agent.status = replace(agent.status, findings=findings)
    page.goto(agent.url)
    expect(page.locator("#headline")).to_contain_text("1 critical finding and 199 warnings on db0")
    expect(page.locator(".finding:visible")).to_have_count(6)
    page.get_by_text("194 more").click()
    agent.status = replace(agent.status, findings=findings[:100])
    expect(page.locator(".finding:visible")).to_have_count(100)  # a refresh leaves them unfolded


def test_a_live_service_shows_its_objective_and_room_left(page, agent):
    now = agent.status.polled_at
    record = PredictionRecord(now, "kv", 2, "latency", "ms", 60, 50, 80, None, [], headroom=-0.1)
    labels = LabelStatus("ms", 9, {}, None, now, 70)
    capacity = CapacityStatus("passive/s", 550, 500, 450, None, -0.1, 1.2)
    more = {"objective": 0.05, "capacity": capacity}
    service = ServiceStatus("kv", record, 4, [], labels, 1.0, False, None, None, **more)
    unmeasured = ServiceStatus("web", None, 1, [], None, None, None, None, None)
    latency = replace(agent.status.latency, predictions=[record], services=(service, unmeasured))
    agent.status = replace(agent.status, latency=latency)
    page.goto(agent.url)
    kv, web = page.locator("#services-tiles figure").nth(0), page.locator("figure.empty").first
    expect(kv.locator(".figures > span")).to_have_text(
        [
            "measured70 ms",
            "predicted60 ms50 ms to 80 ms",
            "objective50 ms",
            "room leftnone550 of 500 passive/s",
        ]
    )
    expect(kv.locator(".figures > .warning")).to_have_count(3)
    expect(web).to_contain_text("webno prediction: no model yet")
