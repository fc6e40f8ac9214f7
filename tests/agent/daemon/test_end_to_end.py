import pytest

from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.traffic import Transfer
from tests.support.agent import RunningAgent, metric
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
                    def scrape():
                        text = agent.get("/metrics")
                        return metric(text, "htl_tcp_flows", diagnosis=diagnosis) and text

                    return wait_for(scrape, diagnosis, 100)

                def flow_records():
                    records = {record["id"]: record for record in broker.records("flow")}
                    ordered = sorted(records.values(), key=lambda record: record["time"])
                    return ordered if ordered and ordered[-1]["diagnosis"] == "normal" else None

                becomes("normal")
                path.drop(2)
                scraped = becomes("loss")
                lossy = {"network": "203.0.113.0/24", "diagnosis": "loss"}
                assert metric(scraped, "htl_peer_network_flows", **lossy) == 1
                path.drop(0)
                becomes("normal")
                records = wait_for(flow_records, "the fault's end in Kafka")

    # A starved CPU delays and reorders packets on a veth, so other faults may truly come and go.
    start = next(record for record in records if record["diagnosis"] == "loss")
    assert (start["event"], start["host"]) == ("start", "web1")
    assert start["local"].endswith(f":{transfer.port}")
    assert "segments retransmitted" in start["evidence"]
    assert ("end", "loss") in [(record["event"], record["previous"]) for record in records]
    assert records[-1]["event"] == "end"
