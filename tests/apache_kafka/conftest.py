"""Tests on Apache Kafka itself. They share one cluster, and each has a topic of its own."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.apache_kafka.cluster import PASSWORD, USER, Cluster
from tests.support.journals import opened


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.kafka)
            item.add_marker(pytest.mark.needs("java", "mvn", "setpriv"))


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("kafka"))) as cluster:
        cluster.start(1)
        cluster.set_password(PASSWORD)
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Node 1 always runs. A test may kill or freeze nodes 2 and 3."""
    yield shared_cluster
    shared_cluster.settle()


@pytest.fixture
def broker(cluster):
    return cluster.create_topic()


@pytest.fixture
def journal(tmp_path):
    with opened(tmp_path / "journal", max_megabytes=16) as journal:
        yield journal


@pytest.fixture
def login(cluster, tmp_path):
    """Writes a password file, and returns the `[kafka]` keys that log in with it."""

    def options(mechanism="SCRAM-SHA-512", password=PASSWORD, username=USER, tls=True):
        file = tmp_path / "password"
        file.write_bytes(f"{password}\r\n".encode())
        address = cluster.nodes[1].address("SASL_SSL" if tls else "SASL_PLAINTEXT")
        keys = {"sasl_mechanism": mechanism, "username": username, "password_file": file}
        transport = {"ca_file": cluster.ca_file} if tls else {"tls": False}
        return {"brokers": (address,), **keys, **transport}

    return options


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    for module in "sinks.kafka.sink", "sources.fleet.consumer":
        monkeypatch.setattr(f"htl_agent.{module}._RETRY_SECONDS", (0.2, 0.2))
    monkeypatch.setattr("htl_agent.sources.fleet.consumer._CHECK_SECONDS", 0.5)
