import subprocess
import sys

import pytest

from htl_agent.sinks.kafka import KafkaSettings, probe
from tests.support.programs import free_port


def test_nothing_is_imported_or_started_without_brokers(tmp_path):
    script = """
import pathlib, sys, threading
from htl_agent.sinks.journal import Journal, JournalSettings
from htl_agent.sinks.kafka import KafkaSettings, KafkaSink, probe
sink = KafkaSink(KafkaSettings(), Journal(pathlib.Path(sys.argv[1]), "h", JournalSettings()))
sink.start()
assert probe(KafkaSettings(), 1) is None
assert "kafka" not in sys.modules and "kafka" not in [t.name for t in threading.enumerate()]
sink.stop()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("brokers", {"brokers": ("a:9092,b:9092",)}),
        ("brokers", {"brokers": ("SSL://a:9093",)}),
        ("brokers", {"brokers": ("a:70000",)}),
        ("topic", {"topic": "two words"}),
        ("key_file", {"key_file": "key.pem"}),
        ("tls", {"tls": False, "ca_file": "ca.pem"}),
        ("password_file", {"sasl_mechanism": "PLAIN", "username": "agent"}),
        ("api_version", {"api_version": "new"}),
        ("timeout_seconds", {"timeout_seconds": float("nan")}),
    ],
)
def test_a_bad_setting_is_refused_by_name(key, options):
    with pytest.raises(ValueError, match=key):
        KafkaSettings(**options)


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe"])
@pytest.mark.parametrize("key", ["ca_file", "cert_file", "password_file"])
def test_an_unusable_file_is_named(tmp_path, key, content):
    file, password = tmp_path / "bad", tmp_path / "password"
    password.write_text("secret")
    if content is not None:
        file.write_bytes(content)
    options = {"sasl_mechanism": "PLAIN", "username": "agent", "password_file": password}
    settings = KafkaSettings((f"127.0.0.1:{free_port()}",), **options | {key: file})
    assert probe(settings, 30).startswith(f"{key} {file}: ")
