import time

import pytest
import trustme

from htl_agent.brokers.errors import BrokerError
from htl_agent.sinks.kafka import probe
from htl_agent.sources.fleet.topic import check_readable
from tests.apache_kafka.reader import reading
from tests.support.journals import host_rows
from tests.support.kafka import drained, probe_until, running_sink, times
from tests.support.programs import wait_for


@pytest.fixture
def allowed(cluster, broker):
    """The account may write and read this topic, and has no right on the cluster or a group."""
    cluster.allow(broker.topic, "WRITE")
    cluster.allow(broker.topic, "READ")
    return broker


def send_and_read(settings, journal, folder):
    journal.write(host_rows(range(40), width=400))
    with running_sink(settings, journal) as sink, reading(settings, folder) as reader:
        assert drained(sink).sent == 40
        reader.await_times(range(40))
    assert sink.health().last_error is None


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_over_tls(allowed, login, journal, tmp_path, mechanism):
    send_and_read(allowed.settings(**login(mechanism)), journal, tmp_path)
    wrong = allowed.settings(**login(mechanism, "wrong horse"))
    assert "horse" not in probe_until(wrong, "SaslAuthenticationFailed")


def test_a_password_goes_in_the_clear_only_when_tls_is_switched_off(allowed, login):
    options = login("PLAIN", tls=False)
    assert probe(allowed.settings(**options | {"tls": None}), 0.5) is not None
    assert probe(allowed.settings(**options), 60) is None


def test_records_flow_while_sessions_expire(allowed, login, journal, tmp_path):
    settings = allowed.settings(**login("SCRAM-SHA-256", tls=False))
    with running_sink(settings, journal) as sink, reading(settings, tmp_path) as reader:
        sent, end = 0, time.monotonic() + 5  # a session lasts 2 s
        while time.monotonic() < end:
            journal.write(host_rows([sent]))
            sent += 1
            reader.await_times(range(sent))
        assert drained(sink).sent == sent


def test_a_changed_password_is_picked_up_without_a_restart(cluster, broker, login, journal):
    cluster.set_password("first", "renewing")
    cluster.allow(broker.topic, "WRITE", "renewing")
    settings = broker.settings(**login(password="first", username="renewing"), timeout_seconds=2)
    with running_sink(settings, journal) as sink:
        wait_for(lambda: sink.health().connected, "a login")
        cluster.set_password("second", "renewing")
        sink.reconnect()
        wait_for(lambda: "SaslAuthentication" in (sink.health().last_error or ""), "a refusal")
        journal.write(host_rows([1]))
        login(password="second")
        assert drained(sink).sent == 1


def test_a_client_certificate(cluster, allowed, journal, tmp_path):
    identity = cluster.ca.issue_cert("web1.example")
    identity.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    identity.private_key_pem.write_to_path(tmp_path / "key.pem")
    files = {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}
    options = {"brokers": (cluster.nodes[1].address("SSL"),), "ca_file": cluster.ca_file}
    assert probe(allowed.settings(**options), 1) is not None
    send_and_read(allowed.settings(**options, **files), journal, tmp_path)


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_a_wrong_server_certificate_is_refused(allowed, login, tmp_path, fault):
    options = login()
    if fault == "issuer":
        options["ca_file"] = tmp_path / "other.pem"
        trustme.CA().cert_pem.write_to_path(options["ca_file"])
    else:
        options["brokers"] = (options["brokers"][0].replace("127.0.0.1", "localhost"),)
    problem = probe_until(allowed.settings(**options), "certificate verify failed")
    assert options["brokers"][0] in problem


def test_each_missing_acl_is_named_and_no_record_is_lost(cluster, broker, login, journal, tmp_path):
    settings = broker.settings(**login())
    assert "no ACL lets this account use it" in probe(settings, 60)
    journal.write(host_rows(range(10)))

    cluster.allow(broker.topic, "DESCRIBE")
    with pytest.raises(BrokerError, match=r"cannot read topic .*TopicAuthorizationFailed"):
        check_readable(settings, 60)
    with running_sink(settings, journal) as sink, reading(settings, tmp_path) as reader:
        wait_for(lambda: "TopicAuthorizationFailed" in (sink.health().last_error or ""), "an error")
        assert sink.health().backlog == 10
        cluster.allow(broker.topic, "WRITE")
        assert drained(sink).sent == 10

        reader.await_error("TopicAuthorizationFailed")
        wait_for(lambda: not reader.consumer.connected, "the refusal to show")
        cluster.allow(broker.topic, "READ")
        reader.await_times(range(10))
    assert times(broker.records()) == list(range(10))
