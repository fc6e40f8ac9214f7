import os
from contextlib import ExitStack, contextmanager, suppress

import pytest

from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.traffic import Transfer
from tests.support.agent import RunningAgent, metric
from tests.support.kafka import mock_broker
from tests.support.programs import wait_for


@contextmanager
def undisturbed_transfer(path):
    """A veth has a queue for each CPU, so it reorders a flow that moves between them. Threads that
    wait for a CPU add jitter. The transfer's threads inherit what prevents both."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    with ExitStack() as stack:
        try:
            transfer = stack.enter_context(Transfer(path, "cubic"))
        finally:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
            os.sched_setaffinity(0, cpus)
        yield transfer


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.needs("ip", "tc", "nft")
def test_normal_then_loss_then_normal_on_metrics_and_in_kafka(tmp_path):
    with NetworkPath("direct") as path, path.sender.entered(), mock_broker() as broker:
        path.shape(100)
        with undisturbed_transfer(path) as transfer:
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

    start, *between, end = [(it["event"], it["diagnosis"]) for it in records]
    assert (start, end) == (("start", "loss"), ("end", "normal"))
    assert set(between) <= {("ongoing", "loss")}
    assert (records[0]["host"], records[-1]["previous"]) == ("web1", "loss")
    assert records[0]["local"].endswith(f":{transfer.port}")
    assert "segments retransmitted" in records[0]["evidence"]
