"""History from the journals that real agents write."""

import time

import msgspec
import pytest

from htl_agent import api
from htl_agent.core.records import wire_json
from tests.support.agent import RunningAgent
from tests.support.fleet import producer, reporting
from tests.support.journals import finding, host_rows, opened
from tests.support.kafka import mock_broker
from tests.support.programs import wait_for

FLEET = """
[[services]]
name = "kv"
hosts = ["kv*"]
labels = { push = true, unit = "ms" }
"""


@pytest.mark.slow
def test_a_fleet_agent_keeps_its_hosts_findings(tmp_path):
    def kv1_findings():
        return [it for it in api.history(agent.state_dir, at="now").findings if it.host == "kv1"]

    with (
        mock_broker() as broker,
        reporting(broker, {"kv1": {"tps": 1}}),
        RunningAgent(tmp_path, "tcp.enabled = false\n" + broker.toml() + FLEET) as agent,
    ):
        wait_for(lambda: agent.metric("htl_service_hosts", state="reporting"), "kv1's rows")
        record = msgspec.json.encode(finding(time.time(), "start", time.time() - 2))
        client = producer(broker)
        client.produce(broker.topic, wire_json("an id", "kv1", record), "kv1")
        client.flush(60)
        (found,) = wait_for(kv1_findings, "the finding")
    assert (found.cause, found.subject, found.end) == ("loss", "db:5432", None)


def test_an_agent_that_polls_once_a_minute_still_covers_the_present(tmp_path):
    now = time.time()
    with pytest.MonkeyPatch.context() as patch, opened(tmp_path) as journal:
        patch.setattr(time, "time", lambda: now)
        journal.write(host_rows([now - 110, now - 50]))
        assert api.history(tmp_path, at="now").has_data
        now += 30
        assert not api.history(tmp_path, at="now").has_data
