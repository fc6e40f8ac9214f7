"""A slow and a hung dependency on one host behind a delayed path, as Chromium shows them."""

import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.agent import RunningAgent
from tests.support.programs import page_link, wait_for
from tests.support.request_load import Lines, Load, SleepyServer
from tests.support.tun_wire import TunWire

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.needs("chromium", "ip")]
expect.set_options(timeout=150_000)


def test_each_reads_as_what_it_is_now_and_after_the_agent_has_stopped(tmp_path):
    config = f'[peers]\nfar = "{TunWire.FAR}"\n'
    with ExitStack() as stack:
        wire = stack.enter_context(TunWire(delay_ms=20, mbit=100))
        _, hung = (stack.enter_context(SleepyServer(wire.far, (wire.FAR, it))) for it in (1, 2))
        slow, _ = (
            stack.enter_context(Load(wire.near, (wire.FAR, it), Lines(), 0.03, spread=0.2))
            for it in (1, 2)
        )
        agent = stack.enter_context(RunningAgent(tmp_path, config, wire.near))
        usual = lambda: [it["usual"] for it in agent.status()["responses"] if it["usual"]]  # noqa: E731
        wait_for(lambda: len(usual()) == 2, "both usual times", 150)
        slow.seconds = 1.5
        hung.answering.clear()
        wait_for(lambda: len(agent.status()["findings"]) == 2, "both findings", 150)

        stack.enter_context(wire.near.entered())
        playwright = stack.enter_context(sync_playwright())
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(page_link(agent.address))
        rows = page.locator("#responses tbody tr")
        expect(rows.filter(has_text="far:2")).to_contain_text("no answer for")
        expect(rows.filter(has_text="far:1")).to_contain_text(re.compile(r"as slow.*network \d"))
        expect(page.locator("figure", has_text="far:2")).to_contain_text("no answer for")
        page.locator(".finding", has_text="not_answering").get_by_text("its flows").press("Enter")
        expect(page.locator("#flows")).to_be_focused()
        expect(page.locator("#flows tbody tr")).to_have_text(
            [re.compile(r"^waiting.*:2 far.*get no answer")] * 8
        )

        agent.process.terminate()
        agent.process.wait()
    with RunningAgent(tmp_path, "tcp.enabled = false") as again, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://{again.address}/")
        expect(page.locator("#ended p")).to_have_text([re.compile("^No data after")] * 2)
        page.locator("#ended a", has_text="far:2").click()
        expect(page.locator(".finding", has_text="not_answering")).to_contain_text("no data after")
