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
