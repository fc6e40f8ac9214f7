import pytest

from htl_agent.core.finding_tracker import Mute
from htl_agent.core.findings import Observation, Subject
from htl_agent.daemon.causes import CAUSES
from htl_agent.daemon.findings import Findings


def severities_in_a_hang(mutes=()):
    def seen(cause, name, port):
        return Observation(CAUSES[cause], Subject(name, port), "critical", "No answer", "look")

    observed = {
        "flows": [seen("not_answering", ":8080", 8080), seen("not_answering", ":9090", 9090)],
        "latency": [seen("service_down", "web", 8080)],
    }
    findings = Findings()
    for second in range(20):
        findings.update(observed, mutes, second, second)
    return {it.subject: it.severity for it in findings.open()}


def test_a_hung_service_pages_once_and_another_port_for_itself():
    assert severities_in_a_hang() == {"web": "critical", ":8080": "info", ":9090": "critical"}


def test_a_muted_service_does_not_silence_its_port():
    assert severities_in_a_hang([Mute("service_down")])[":8080"] == "critical"


@pytest.mark.parametrize(("is_served_here", "severity"), [(True, "info"), (False, "critical")])
def test_a_port_that_this_host_calls_by_name_pages_once(is_served_here, severity):
    called = Subject("db:5432", 5432, "10.0.3.7", is_served_here)
    seen = [
        Observation(
            CAUSES["accept_queue_full"], Subject(":5432", 5432), "critical", "Full", "look"
        ),
        Observation(CAUSES["connect_timeout"], called, "critical", "No answer", "look"),
    ]
    findings = Findings()
    for second in range(20):
        findings.update({"flows": seen}, (), second, second)
    told = {it.subject: it.severity for it in findings.open()}
    assert told == {":5432": "critical", "db:5432": severity}
