import pytest

from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.traffic import Transfer
from tests.support.agent import RunningAgent
from tests.support.kafka import mock_broker
from tests.support.programs import wait_for


@pytest.mark.root
@pytest.mark.needs("ip", "tc", "nft")
def test_normal_then_loss_then_normal_on_metrics_and_in_kafka(tmp_path):
    with NetworkPath("direct") as path, path.sender.entered(), mock_broker() as broker:
        path.shape(100)
        with Transfer(path, "cubic") as transfer:
            config = f"hostname = 'web1'\ntcp.ports = [{transfer.port}]\n{broker.toml()}"
            with RunningAgent(tmp_path, config, path.sender) as agent:

                def becomes(diagnosis):
                    wait_for(lambda: agent.metric("htl_tcp_flows", diagnosis=diagnosis), diagnosis)

                def flow_records():
                    records = {record["id"]: record for record in broker.records("flow")}
                    ordered = sorted(records.values(), key=lambda record: record["time"])
                    return ordered if ordered and ordered[-1]["event"] == "end" else None

                becomes("normal")
                path.drop(2)
                becomes("loss")
                lossy = {"network": "203.0.113.0/24", "diagnosis": "loss"}
                assert agent.metric("htl_peer_network_flows", **lossy) == 1
                path.drop(0)
                becomes("normal")
                start, *_, end = wait_for(flow_records, "the fault's end in Kafka")

    assert (start["event"], start["diagnosis"], start["host"]) == ("start", "loss", "web1")
    assert start["local"].endswith(f":{transfer.port}")
    assert "segments retransmitted" in start["evidence"]
    assert (end["previous"], end["diagnosis"]) == ("loss", "normal")
