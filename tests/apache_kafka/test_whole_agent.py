import json

from tests.support.agent import RunningAgent
from tests.support.kafka import Broker
from tests.support.programs import run, wait_for

BASE = "poll_seconds = 0.25\ntcp.enabled = false\n"
SERVICE = '[[services]]\nname = "kv"\nhosts = ["kv*"]\nstep_seconds = 0.25\n'


def test_one_agent_reads_anothers_rows_and_a_check_changes_nothing(cluster, tmp_path):
    def checks():
        lines = run("htl-agent", "check", "--json", "--config", config).stdout.splitlines()
        return {it["check"]: it for it in map(json.loads, lines)}

    broker, config = Broker(cluster.nodes[1].address(), None), tmp_path / "check.toml"
    fleet = f'hostname = "scorer"\n{BASE}{broker.toml()}{SERVICE}'
    config.write_text(f'state_dir = "checked"\nlisten = "127.0.0.1:0"\n{fleet}')
    # A check gives a broker only seconds to answer.
    wait_for(lambda: str(checks()).count("it does not exist") == 2, "both checks to fail", 180)
    cluster.await_changes()
    assert broker.topic not in cluster.topics()

    with (
        RunningAgent(tmp_path / "kv1", f'hostname = "kv1"\n{BASE}{broker.toml()}'),
        RunningAgent(tmp_path / "scorer", fleet) as scorer,
    ):
        accepted = {"name": "htl_fleet_records_total", "outcome": "accepted"}
        wait_for(lambda: (scorer.metric(**accepted) or 0) >= 4, "the other host's rows", 180)
        assert scorer.metric("htl_fleet_records_total", outcome="malformed") == 0
        assert "Traceback" not in scorer.log
    wait_for(lambda: checks()["fleet"]["status"] == "ok", "the check to pass", 180)
