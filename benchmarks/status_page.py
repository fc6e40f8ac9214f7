"""How long the page takes in Chromium on a full journal, and what its queries do to the poll."""

import json
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.agent_cost import cpu_seconds, sockets
from benchmarks.history import DAY, HOUR, fill
from benchmarks.results import show
from tests.support.agent import RunningAgent
from tests.support.programs import page_link

FLOWS = 20_000
SECONDS = {"form": "{:.2f} s"}


def timed(agent, action):
    """Seconds, and the agent's seconds of CPU."""
    began, cpu = time.monotonic(), cpu_seconds(agent.process.pid)
    action()
    return time.monotonic() - began, cpu_seconds(agent.process.pid) - cpu


def show_slowest(what, timings):
    wall, cpu = map(max, zip(*timings, strict=True))
    show(what, wall, at_most=1, **SECONDS)
    show("  of the agent's CPU", cpu, **SECONDS)


def measure_page(agent, page, now):
    def until_drawn(action):
        with page.expect_request("**/flows*"):  # which the page sends once it has drawn its charts
            action()

    page.goto(page_link(agent.address))

    def first_view():
        until_drawn(lambda: page.goto(f"http://{agent.address}/"))

    def jump(ago, span):
        url = f"?at={now - ago}&span={span}"
        timing = timed(agent, lambda: until_drawn(lambda: page.evaluate("url => go(url)", url)))
        assert page.locator("#lanes a").count(), page.locator("#wrong").inner_text()
        return timing

    page.set_content("<p>The browser starts up on its first text.")
    show_slowest("the first view, the slowest of 3", [timed(agent, first_view) for _ in range(3)])
    jumps = [jump(ago, 900) for ago in (2 * HOUR, 10 * HOUR, 5 * DAY, 13.9 * DAY)]
    show_slowest("a jump in time, the slowest of 4", jumps)
    jumps = [jump(span / 2, span) for span in (2 * HOUR, DAY, 2 * DAY, 14 * DAY)]
    show_slowest("a span of 2 hours to 14 days, the slowest of 4", jumps)


def measure_queries(agent, now):
    searches = "", "sort=process", "search=127.0.", "search=python+idle&sort=peer&skip=9000"
    assert json.loads(agent.get("/flows"))["matches"] >= FLOWS
    timings = [timed(agent, lambda it=it: agent.get(f"/flows?{it}")) for it in searches]
    show_slowest(f"a search or sort of {FLOWS:,} flows, the slowest of 4", timings)
    show("a poll before", agent.metric("htl_poll_duration_seconds"), form="{:.3f} s")
    missed, polls = agent.metric("htl_polls_missed_total"), []
    for _ in range(15):
        agent.get(f"/history?since={now - 2 * DAY}")
        agent.get("/flows?sort=process")
        polls.append(agent.metric("htl_poll_duration_seconds"))
    show("the longest poll beside queries without a pause", max(polls), form="{:.3f} s")
    show("polls missed", agent.metric("htl_polls_missed_total") - missed, at_most=0, form="{:.0f}")


def main():
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder, now = Path(name), time.time() // 1
        fill(folder / "state", 2, 2, now)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with RunningAgent(folder, 'hostname = "web1"') as agent:
            measure_page(agent, browser.new_page(), now)
            browser.close()
            with sockets(FLOWS, 0):
                time.sleep(8)  # for a sweep
                measure_queries(agent, now)


if __name__ == "__main__":
    main()
