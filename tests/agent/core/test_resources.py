import pytest

from htl_agent.core.resources import resource_of
from htl_agent.sources.host import HostSettings, watch_host

COUNTERS = {
    "CPU": ["all_%usr", "all_..idle", "cswch/s", "cpu_total_sec", "node_cpu_seconds_total"],
    "CPU throttling": ["cpu_cfs_throttled_periods"],
    "waiting for CPU": ["runq-sz", "ldavg.1", "%scpu-10", "node_load1"],
    "network traffic": ["kv1:bond0:1_txkB/s", "iseg/s", "node_network_receive_bytes_total"],
    "network errors": ["eth0_rxdrop/s", "retrseg/s"],
    "connections": ["tcpsck", "passive/s"],
    "disk I/O": ["tps", "nvme0n1_wkB/s", "sda_%util"],
    "waiting for disk": ["all_%iowait", "sda_await", "%fio-60"],
    "memory": ["kbcached", "%%memused", "memory_usage_bytes", "majflt/s"],
    "request rate": ["load", "RPS", "offered_rps", "http_requests_total{code=200}", "Requests/s"],
    "http_request_duration_seconds": ["web:http_request_duration_seconds"],
    "clients": ["User Count", "vus"],
    "http_requests_total{code=503}": ["http_requests_total{code=503}"],
    "requests_in_flight": ["requests_in_flight"],
}


@pytest.mark.parametrize("resource", COUNTERS)
def test_counters_are_named_by_their_resource(resource):
    assert {resource_of(counter) for counter in COUNTERS[resource]} == {resource}


def test_every_counter_of_the_agent_has_a_resource():
    names = watch_host(HostSettings(), 0.01).row.names
    assert [name for name in names if resource_of(name) == name] == []
