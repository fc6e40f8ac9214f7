import logging
import socket
import ssl

import pytest
import trustme

from htl_agent.brokers.errors import BrokerError
from htl_agent.sinks.kafka import KafkaSink, probe
from htl_agent.sinks.kafka.connection import Connection
from tests.support.journals import host_rows, opened
from tests.support.kafka import mock_broker, probe_until
from tests.support.kafka_front import secured
from tests.support.programs import wait_for

PASSWORD = "correct horse, ünïcode"


@pytest.fixture
def broker():
    with mock_broker() as broker:
        yield broker


@pytest.fixture
def ca():
    return trustme.CA()


@pytest.fixture
def ca_file(ca, tmp_path):
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


def server_tls(ca, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(name).configure_cert(context)
    return context


def login(tmp_path, mechanism, password=PASSWORD):
    file = tmp_path / "password"
    file.write_bytes(f"{password}\r\n".encode())
    return {"sasl_mechanism": mechanism, "username": "agent", "password_file": file}


def send_rows(settings, tmp_path):
    with opened(tmp_path / "state") as journal:
        journal.write(host_rows(range(40), width=400))
        sink = KafkaSink(settings, journal)
        sink.start()
        wait_for(lambda: sink.health().sent == 40 or sink.health().last_error, "an outcome")
        sink.stop(30)
        assert sink.health().last_error is None


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_over_tls(broker, ca, ca_file, tmp_path, mechanism, caplog):
    caplog.set_level(logging.DEBUG)
    with secured(broker, server_tls(ca), PASSWORD) as front:
        options = login(tmp_path, mechanism) | {"brokers": (front.address,), "ca_file": ca_file}
        send_rows(broker.settings(**options), tmp_path)
        login(tmp_path, mechanism, "wrong horse")
        problem = probe_until(broker.settings(**options), "SaslAuthenticationFailed")
    assert len(broker.records()) == 40
    assert "horse" not in problem + caplog.text


def test_a_password_goes_in_the_clear_only_when_tls_is_switched_off(broker, tmp_path):
    with secured(broker, password=PASSWORD) as front:
        options = login(tmp_path, "PLAIN") | {"brokers": (front.address,)}
        assert probe(broker.settings(**options), 0.3) is not None
        assert probe(broker.settings(**options, tls=False), 30) is None


def test_a_changed_password_is_picked_up_without_a_restart(broker, tmp_path):
    with secured(broker, password=PASSWORD) as front, opened(tmp_path / "state") as journal:
        options = login(tmp_path, "PLAIN") | {"brokers": (front.address,), "tls": False}
        sink = KafkaSink(broker.settings(**options, timeout_seconds=1), journal)
        sink.start()
        wait_for(lambda: sink.health().connected, "a login")
        front.password = "renewed"
        front.disconnect()
        journal.write(host_rows([1]))
        wait_for(lambda: "SaslAuthentication" in (sink.health().last_error or ""), "a refusal")
        login(tmp_path, "PLAIN", "renewed")
        wait_for(lambda: sink.health().sent, "the row")
        sink.stop(30)


def test_the_brokers_version_is_asked_for_by_default(broker, tmp_path):
    with secured(broker) as front:
        send_rows(broker.settings(brokers=(front.address,), api_version=None), tmp_path)
    assert len(broker.records()) == 40


def test_a_client_certificate(broker, ca, ca_file, tmp_path):
    context = server_tls(ca)
    context.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(context)
    identity = ca.issue_cert("web1.example")
    identity.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    identity.private_key_pem.write_to_path(tmp_path / "key.pem")
    files = {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}
    with secured(broker, context) as front:
        options = {"brokers": (front.address,), "ca_file": ca_file}
        assert probe(broker.settings(**options), 0.5) is not None
        send_rows(broker.settings(**options, **files), tmp_path)
    assert len(broker.records()) == 40


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_a_wrong_server_certificate_is_refused(broker, ca, ca_file, fault):
    context = server_tls(trustme.CA()) if fault == "issuer" else server_tls(ca, "other.example")
    with secured(broker, context) as front:
        settings = broker.settings(brokers=(front.address,), ca_file=ca_file)
        assert front.address in probe_until(settings, "certificate verify failed")


def test_a_handshake_that_is_never_answered_is_given_up(broker, ca_file):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        settings = broker.settings(brokers=(address,), ca_file=ca_file, api_version=None)
        with pytest.raises(BrokerError, match="cannot connect: no answer"):
            Connection(settings, 0.3)


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe"])
@pytest.mark.parametrize("key", ["ca_file", "cert_file", "password_file"])
def test_an_unusable_file_is_named(broker, tmp_path, key, content):
    file = tmp_path / "bad"
    if content is not None:
        file.write_bytes(content)
    options = login(tmp_path, "PLAIN") | {key: file}
    assert probe(broker.settings(**options), 30).startswith(f"{key} {file}: ")
