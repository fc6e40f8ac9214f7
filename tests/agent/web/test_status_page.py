"""The status page, in Chromium."""

import re
import time
from contextlib import closing
from dataclasses import replace
from math import inf

import msgspec
import pytest
from playwright.sync_api import expect

from htl_agent.core.findings import Finding
from htl_agent.core.records import LabelRecord, PredictionRecord
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.flows.responses.status import ResponseTimes
from htl_agent.latency.status import CapacityStatus, HostsNeeded, LabelStatus, Outage, ServiceStatus
from htl_agent.web.status import CollectorHealth
from tests.support.eventful_agent import GAP, INCIDENT, MARKUP, eventful_agent
from tests.support.journals import finding, host_rows, opened
from tests.support.programs import page_link

pytestmark = [pytest.mark.slow, pytest.mark.needs("chromium")]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def shared_agent(tmp_path_factory):
    with eventful_agent(tmp_path_factory.mktemp("state")) as running:
        running.url = f"http://{running.web.address}/"
        yield running, running.status


@pytest.fixture
def agent(shared_agent):
    running, status = shared_agent
    running.status = replace(status, findings=[], collectors={}, next_poll_at=inf)
    return running


def test_it_follows_the_agent_until_that_is_gone_and_asks_no_one_else(page, tmp_path):
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
        url = f"http://{agent.web.address}/"
        agent.status = replace(agent.status, findings=[], collectors={}, next_poll_at=inf)
        page.goto(url)
        expect(page.locator("#headline")).to_have_text("Nothing is wrong")
        collectors = {"disks": CollectorHealth(9, 1, f"no {MARKUP}")}
        agent.status = replace(agent.status, collectors=collectors)
        expect(page.locator("#problems")).to_have_text(f"The disks collector is down: no {MARKUP}")
        assert page.request.get(f"{url}license").text().count("Permission is hereby granted") == 2
    expect(page.locator("#headline")).to_have_text("No data. The agent does not answer.")
    assert all(it.startswith(url) and "dagre" not in it for it in page.asked)


def test_the_keyboard_reaches_a_past_incident_and_its_url_shows_it_again(page, agent):
    page.goto(f"{agent.url}?span=3600")
    expect(page.locator("#ended")).to_contain_text("after 119 s: db:5432 \u2013 Packets are lost")
    page.locator("#lanes a.warning").press("Enter")
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")
    page.goto(page.url)
    expect(page.locator(".finding")).to_contain_text(f"Seen at {agent.began - INCIDENT[60]}")
    expect(page.locator(".finding")).not_to_contain_text("As of")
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
    expect(page.locator("#services-tiles")).to_contain_text("latencyno data")
    assert chart.bounding_box() == pytest.approx(box, abs=1)
    page.mouse.move(*point(INCIDENT[60] + 300))
    page.mouse.down()
    page.mouse.move(*point(INCIDENT[60] - 300), steps=3)
    page.mouse.up()
    expect(page.locator("#headline")).to_have_text("1 warning on db:5432")
    assert int(re.search(r"span=(\d+)", page.url)[1]) == pytest.approx(600, abs=30)
    expect(page.locator("#responses")).to_contain_text("10\u00d7 as slow")
    assert chart.bounding_box() == pytest.approx(box, abs=1)
    page.get_by_text("Back to now").click()
    expect(page).to_have_url(f"{agent.url}?span=3000")


def test_a_finger_zooms(browser, agent):
    with closing(browser.new_page(has_touch=True)) as page:
        page.goto(agent.url)
        (chart := page.locator("#host .u-over").first).scroll_into_view_if_needed()
        box, device = chart.bounding_box(), page.context.new_cdp_session(page)
        for kind, share in ("Start", 0.2), ("Move", 0.4), ("Move", 0.6), ("End", None):
            points = [{"x": box["x"] + share * box["width"], "y": box["y"] + 40}] if share else []
            device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        expect(page).to_have_url(re.compile(r"span=3[56]\d&"))


def test_a_wait_is_marked_and_neither_it_nor_an_outlier_sets_the_scale(page, tmp_path):
    now = time.time() // 1
    waits = [LabelRecord(now - 200 + it, "kv", it, "s", incident="unanswered") for it in (9, 44)]
    labels = [LabelRecord(now - 600 + 5 * it, "kv", 20 if it else 9000, "ms") for it in range(70)]
    wild = PredictionRecord(now - 100, "kv", 2, "latency", "s", 0.02, 0, 1e12, None, [])
    with opened(tmp_path) as journal:
        journal.write([*labels, *waits, wild, *host_rows(range(int(now) - 600, int(now)), 1)])
        journal.write([finding(now - 190, "start", now - 190)])
        journal.write([finding(now - 20, "end", now - 190, reason="it stopped, and it may go on")])
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
        service = ServiceStatus("kv", None, 1, [], None, None, None, None, None, objective=0.05)
        latency = replace(agent.status.latency, services=(service,))
        agent.status = replace(agent.status, latency=latency)
        page.goto(f"http://{agent.web.address}/?at={now - 155}")
        expect(page.locator(".figures")).to_contain_text("latencyno answerafter 44 s")
        chart = "byId('services-tiles').tiles.get('kv').chart.plot"
        top, measured = page.evaluate(f"[{chart}.scales.y.max, {chart}.data[1]]")
        assert (top, {*filter(None, measured)}) == (pytest.approx(0.055), {0.02, 9})
        expect(page.locator("#services .u-legend")).to_contain_text("no answer for44 s")
        page.get_by_text("Back to now").click()
        expect(page.locator("#ended")).to_contain_text("No data after")


def test_a_typed_time_is_the_browsers_and_one_step_back_undoes_it(page, agent):
    page.goto(f"{agent.url}?span=-4&skip=x&sort=size&until=9")
    expect(page.locator("#kept")).to_contain_text("History since")
    for typed in "2026-01-01T05:30:07", "2026-03-01T05:30:07":
        page.locator("#picker").fill(typed)
    expect(page).to_have_url(re.compile(r"\?at=2026-03-01T00:00:07Z$"))
    expect(page.locator("#headline")).to_have_text("No data for this moment")
    page.go_back()
    expect(page.locator("#headline")).to_have_text("Nothing is wrong")


def test_an_error_is_shown_as_that_and_not_as_good_news(page, agent):
    for unreadable in "soon", "room 12", "0300":
        page.goto(f"{agent.url}?at={unreadable}")
        expect(page.locator("#headline")).to_contain_text(f'"{unreadable}" cannot be read')
    page.route("**/history*", lambda it: it.fulfill(status=503, body="the agent is busy"))
    page.get_by_text("Back to now").click()
    expect(page.locator("#kept")).to_contain_text("cannot be shown. The agent is busy")
    page.route("**/moment?at*", lambda it: it.fulfill(status=503, body="the agent is busy"))
    page.get_by_text("Pin this moment").click()
    expect(page.locator("#headline")).to_have_text("No data. The agent is busy")
    expect(page.locator("#flows")).to_be_hidden()


def test_a_past_moment_gets_older(page, agent):
    page.clock.install()
    page.goto(f"{agent.url}?at={agent.began - 600}")
    expect(page.locator("#ago")).to_have_text(re.compile(r"1\d min ago"))
    page.clock.fast_forward("30:00")
    expect(page.locator("#ago")).to_have_text(re.compile(r"4\d min ago"))


def test_the_focus_stays_on_next_to_the_last_page_of_flows(page, agent):
    def answer(route):
        skip = int(re.search(r"skip=(\d+)", route.request.url)[1])
        row = {"verdict": "idle", "local": "a", "peer": "b", "owner": "", "evidence": ""}
        rows = [row] * min(25, 60 - skip)
        route.fulfill(
            json={"counts": {}, "matches": 60, "skip": skip, "flows": rows, "page_size": 25}
        )

    page.route("**/flows*", answer)
    page.goto(agent.url)
    page.get_by_text("Next", exact=True).focus()
    for shown in "26 to 50", "51 to 60", "51 to 60":
        page.keyboard.press("Enter")
        expect(page.locator("#flows-pages")).to_contain_text(shown)
        expect(page.locator(":focus")).to_have_text("Next")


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
    needed = HostsNeeded(6, 4, "overload", "The hosts are full")
    more = {"objective": 0.05, "capacity": capacity, "hosts_needed": needed}
    service = ServiceStatus("kv", record, 4, [], labels, 1.0, False, None, None, **more)
    unmeasured = ServiceStatus("web", None, 1, [], None, None, None, None, None)
    latency = replace(agent.status.latency, predictions=[record], services=(service, unmeasured))
    agent.status = replace(agent.status, latency=latency)
    page.goto(agent.url)
    kv, web = page.locator("#services-tiles figure").nth(0), page.locator("figure.empty").first
    expect(kv.locator(".figures > span")).to_have_text(
        ["latency70 msmeasured", "objective50 ms", "room leftnone", "hosts needed64 now"]
    )
    expect(kv.locator(".figures > .warning")).to_have_count(3)
    expect(kv.locator("figcaption > p")).to_have_text(f"{capacity.summary}. The hosts are full.")
    expect(kv.get_by_text("likely 50 ms to 80 ms")).to_be_hidden()
    kv.locator("summary").click()
    expect(kv.get_by_text("likely 50 ms to 80 ms")).to_be_visible()
    expect(web).to_contain_text("weblatencyno data")


def test_a_service_that_is_down_shows_neither_its_last_latency_nor_room(page, agent):
    now = agent.status.polled_at
    record = PredictionRecord(now, "kv", 2, "latency", "ms", 20, 15, 30, None, [], headroom=0.98)
    median = msgspec.structs.replace(record, model="silent", model_version=0, headroom=None)
    labels = LabelStatus("ms", 9, {}, None, now - 20, 21)
    doubt = HostsNeeded(1, 1, "unsure", "There is no model yet, so none should go")
    more = {"objective": 0.05, "port": 6379, "hosts_needed": doubt}
    slowing = ServiceStatus("quiet", None, 1, [], labels, None, None, None, None, **more)
    outage = Outage("Nothing listens", is_total=True, hits_most=True)
    down = msgspec.structs.replace(slowing, name="kv", prediction=record, outage=outage)
    latency = replace(agent.status.latency, predictions=[record, median], services=(down, slowing))
    words = {"title": "It does not answer", "evidence": "No", "next_step": "look", "start": now}
    found = Finding(cause="service_down", severity="critical", subject="kv", port=6379, **words)
    port = ResponseTimes("server", ":6379", 6379, "", 0.02, *[None] * 6, 0, None)
    responses = replace(agent.status.responses, endpoints=(port,))
    agent.status = replace(agent.status, latency=latency, findings=[found], responses=responses)
    page.goto(agent.url)
    expect(page.locator(".figures")).to_have_text(
        [
            "latencyno answerobjective50 msroom leftnone",
            "latency21 msmeasured 20 s earlierobjective50 msroom left\N{EN DASH}not known",
            "latencyno data",
        ]
    )
    expect(page.locator("#responses tr", has_text=":6379")).to_contain_text("It does not answer")
    page.get_by_text("its flows").click()
    expect(page.locator("#search")).to_have_value(":6379")


def test_a_link_shows_past_flows_and_its_token_leaves_the_url(page, agent, monkeypatch):
    monkeypatch.setattr("htl_agent.web.viewer.is_relay", lambda *_: True)
    past = f"{agent.url}?at={agent.began - 600}"
    page.goto(past)
    expect(page.locator("#flows-pages code")).to_have_text("sudo htl-agent link")
    page.goto(page_link(agent.web.address).replace(agent.url, past))
    expect(page.locator("#flows-pages")).to_contain_text("only those with a path fault")
    assert page.url == past
    page.reload()
    expect(page.locator("#flows-pages")).to_contain_text("only those with a path fault")
