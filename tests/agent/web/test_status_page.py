"""The status page, in Chromium."""

import math
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from htl_agent.core.records import Driver, PredictionRecord
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.flows.networks import NO_NETWORKS, NetworkFault, NetworkReview
from htl_agent.flows.report import FlowReport
from htl_agent.latency.status import LabelStatus, ServiceStatus, WatcherStatus
from htl_agent.sources.tcp.owners import Owner, Owners
from htl_agent.web.status import CollectorHealth
from tests.support.flows import report_of

pytestmark = pytest.mark.needs("chromium")
expect.set_options(timeout=120_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def agent(tmp_path):
    with closing(
        Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path, hostname="web1"))
    ) as running:
        running.status = replace(
            running.status, tcp=replace(running.status.tcp, flows=FlowReport.empty())
        )
        yield running


@pytest.fixture
def page(browser, agent):
    with closing(browser.new_page()) as page:
        page.set_default_timeout(120_000)
        page.complaints, page.asked = [], []
        page.on("pageerror", page.complaints.append)
        page.on("request", lambda request: page.asked.append(request.url))
        page.open = lambda: page.goto(f"http://{agent.web.address}/")
        yield page
        assert not page.complaints


def make_eventful(agent, monkeypatch):
    """Five minutes of a service with a model change, then trouble on every front."""
    monkeypatch.setattr(
        Owners, "of", lambda *_: Owner("www", "/system.slice/nginx.service", MARKUP)
    )
    now = agent.status.polled_at
    watcher = WatcherStatus(now, "probation", {}, "promoted version 2", now - 100, now - 100)
    for second in range(300):
        value, time = 12 + 4 * math.sin(second / 20), now - 299 + second
        drivers = [Driver(f"{MARKUP}_rxpck/s", 1.5), Driver("kv2:runq-sz", -0.4)]
        bounds = (None,) * 3 if 150 < second < 200 else (value, value - 2, value + 3)
        record = PredictionRecord(
            time, "kv", 1 + (second >= 200), "latency", "ms", *bounds, None, drivers
        )
        labels = LabelStatus("ms", second, {}, None, time, value + math.sin(second * second))
        service = ServiceStatus("kv", record, 4, [], labels, 1.0, False, watcher, None)
        latency = replace(agent.status.latency, predictions=[record], services=(service,))
        agent.status = replace(agent.status, polled_at=time, latency=latency)
        agent._history.add(agent.status)
    fault = NetworkFault(
        "2001:db8:1:2::/64", "loss", "network", None, "2 of 2 sending flows show loss"
    )
    peers = ["10.0.0.1", "2001:db8:1:2:aaaa:bbbb:cccc:dddd"]
    flows = replace(
        report_of({1: "normal", 2: "loss"}, peers, idle=40),
        networks=NetworkReview(NO_NETWORKS.counts, [fault]),
    )
    collectors = agent.status.collectors | {"disks": CollectorHealth(9, 1, f"no {MARKUP}")}
    agent.status = replace(
        agent.status, collectors=collectors, tcp=replace(agent.status.tcp, flows=flows)
    )


def test_an_empty_host_reads_well_and_loads_nothing_from_elsewhere(page, agent):
    page.open()
    expect(page.locator("#state")).to_have_text("all well")
    for words in "No latency model yet", "No flow is sending", "No peer network has a fault":
        expect(page.get_by_text(words)).to_be_visible()
    assert all(url.startswith(f"http://{agent.web.address}/") for url in page.asked)


def test_it_follows_the_agent_live_and_names_stay_text(page, agent, monkeypatch):
    page.open()
    expect(page.locator("#state")).to_have_text("all well")
    make_eventful(agent, monkeypatch)
    expect(page.locator("#state")).to_have_text("needs attention")
    first = page.locator("#flows .row").first
    expect(first).to_contain_text("2% of 1,000 segments retransmitted")
    expect(first).to_contain_text(f"{MARKUP} · user www · /system.slice/nginx.service")
    expect(page.locator("#latency")).to_contain_text(f"{MARKUP}_rxpck/s +1.5 ms")
    expect(page.locator("#networks")).to_contain_text("the whole network")
    expect(page.locator("#collectors .bad")).to_have_text("disks: down")
    assert page.locator("img").count() == 0


def test_the_chart_has_its_past_and_fits_a_narrow_dark_screen(page, agent, monkeypatch):
    make_eventful(agent, monkeypatch)
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.open()
    expect(page.locator("svg .band")).to_have_count(2)  # withheld seconds leave a gap
    expect(page.locator("svg .measured")).to_have_count(1)
    expect(page.locator("svg .change + text")).to_have_text("v2")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_it_says_when_the_agent_is_gone(page, agent):
    page.open()
    expect(page.locator("#state")).to_have_text("all well")
    agent.web.close()
    expect(page.get_by_text("The agent does not answer.")).to_be_visible()
