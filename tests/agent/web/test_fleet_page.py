"""A fleet's page, in Chromium."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from htl_agent.core.incidents import Edge, Node, Root
from htl_agent.core.records import MapRecord
from tests.support.eventful_agent import MARKUP
from tests.support.eventful_fleet import eventful_fleet
from tests.support.journals import incident

pytestmark = [pytest.mark.slow, pytest.mark.needs("chromium")]
expect.set_options(timeout=120_000)


def test_it_opens_with_the_incident_and_leads_to_a_past_one_and_its_map(page, tmp_path):
    with eventful_fleet(tmp_path, 23) as fleet:
        page.goto(f"{fleet.url}?span=1200")
        expect(page.locator("#headline")).to_have_text("1 critical incident: the path to db1:5432")
        expect(page.locator(".incident")).to_contain_text("Or elsethe link of db1")
        expect(page.locator(".label.root").first).to_contain_text("server 4 msnetwork 796 ms")
        expect(page.locator(".node.root")).to_have_count(0)
        expect(page.locator("#map-notes")).to_contain_text(f"{MARKUP}: It may be a balancer")

        page.locator("#ended a").click()
        sentence = r"PostgreSQL on db1 slowed down at \d\d:\d\d\. It is not the network\.$"
        expect(page.locator(".incident h3")).to_have_text(re.compile(sentence))
        expect(page.locator(".node.root .name")).to_have_text("db1:5432")
        expect(page.locator(".node.victim .name")).to_have_count(3)
        expect(page.locator("#hosts tbody tr").first).to_contain_text("db1root :5432800 ms4 ms")
        page.locator("#hosts").get_by_role("link", name="db1").press("Enter")
        expect(page.locator(".node .name")).to_have_text(["app0-*:8080", "app1-*:8080", "db1:5432"])
        expect(page.locator("#map")).to_be_focused()
        assert page.locator("img").count() == 0

        page.goto(f"{fleet.url}?at={fleet.began - 590}")
        expect(page.locator("#headline")).to_have_text("No incident was open on 23 hosts")
        expect(page.locator(".node")).to_have_count(6)
        expect(page.locator("#map .role")).to_have_count(0)
        page.goto(f"{fleet.url}?at={fleet.began - 5000}")
        expect(page.locator("#headline")).to_have_text("No data for this moment")
        expect(page.locator("#map")).to_be_hidden()


def test_500_hosts_fit_a_phone_and_each_can_be_found(page, tmp_path):
    page.set_viewport_size({"width": 340, "height": 700})
    with eventful_fleet(tmp_path, 500) as fleet:
        page.goto(f"{fleet.url}?at={fleet.began - 700}")
        expect(page.locator(".node.others")).to_contain_text("45 more45 of them hurt")
        expect(page.locator(".node")).to_have_count(10)
        page.locator("#map").scroll_into_view_if_needed()
        expect(page.locator(".node.root")).to_be_in_viewport(ratio=0.9)
        page.locator("#host-search").fill("app31-7")
        expect(page.locator("#hosts tbody tr")).to_have_text([re.compile("app31-7victim")])
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_map_of_any_shape_is_drawn(page, tmp_path):
    names = ["__proto__", "constructor", "a" * 300, "alone"]
    pairs = [(0, 1), (1, 2), (2, 0), (1, 0), (1, 1)]
    nodes = [Node(id=it, kind="port", name=it) for it in names]
    edges = [Edge(caller=names[a], callee=names[b]) for a, b in pairs]
    with eventful_fleet(tmp_path, 3) as fleet:
        calls = MapRecord(fleet.began, nodes, [*edges, Edge(caller="alone", callee="gone")], [])
        fleet.status = replace(fleet.status, incidents=replace(fleet.status.incidents, map=calls))
        page.goto(fleet.url)
        expect(page.locator(".node")).to_have_count(4)
        expect(page.locator(".edge")).to_have_count(4)
        assert "NaN" not in page.locator("#map-drawing").inner_html()


def test_a_port_that_refuses_does_not_show_its_last_answers(page, tmp_path):
    with eventful_fleet(tmp_path, 3) as fleet:
        root = Root("cache", ":6379", "connect_refused", "server", "look", 6379)
        record = incident(fleet.began, "start", fleet.began, "critical", root=root)
        marks = {"role": "root", "incidents": [record.incident], "mean": 0.002, "rate": 9}
        nodes = [
            Node(id="a", kind="port", name="app"),
            Node(id="c", kind="port", name="c", **marks),
        ]
        edges = [Edge(caller="a", callee="c", role="victim", rate=0, server_mean=0.002)]
        calls = MapRecord(fleet.began, nodes, edges, [])
        known = replace(fleet.status.incidents, map=calls, open=[record])
        fleet.status = replace(fleet.status, incidents=known)
        page.goto(fleet.url)
        expect(page.locator(".node.root")).to_contain_text("refuses connections")
        expect(page.locator("#map")).not_to_contain_text("2 ms")
