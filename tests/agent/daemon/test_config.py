import os
import socket
from pathlib import Path

import pytest

from htl_agent.core.errors import InputError
from htl_agent.daemon.config import load_config


def load(tmp_path, text, **overrides):
    (tmp_path / "agent.toml").write_text(text)
    return load_config(tmp_path / "agent.toml", **overrides)


def test_the_defaults_stay_on_loopback_and_connect_to_nothing():
    config = load_config(None)
    assert (config.listen, config.kafka.brokers) == ("127.0.0.1:19847", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lisen = 'x'", "unknown key lisen; did you mean listen"),
        ("[kafka]\nbroker = []", "unknown key kafka.broker; did you mean kafka.brokers"),
        ("[kafak]", "unknown key kafak; did you mean kafka"),
        ("[tcp]\nlisten = ':1'", "unknown key tcp.listen; did you mean listen"),
        ("listen = 'localhost'", "listen: 'localhost' is not ADDRESS:PORT"),
        ("listen = ':70000'", "listen: "),
        ("poll_seconds = 0", "poll_seconds: "),
        ("poll_seconds = nan", "poll_seconds: "),
        ("poll_seconds = 5\n[[services]]\nname = 'kv'", "kv needs step_seconds = 5"),
        ("state_dir = 3", "state_dir: "),
        ("hostname = 'a:b'", "hostname: .*letters, digits"),
        ("[services]\nname = 'kv'", "services: .*two pairs of brackets"),
        ("tcp.ports = [80, 0]", r"tcp.ports\[1\]: "),
        ("tcp.ports = '80'", "tcp.ports: expected `array`"),
        ("tcp.networks = ['10.0.0.0/33']", "tcp.*networks: '10.0.0.0/33'"),
        ("journal.max_megabytes = 1", "journal.*max_megabytes"),
        ("\n[tcp", "not valid TOML: .*end of document"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2_000_000, "1 MB at most"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=f"agent.toml: .*{message}"):
        load(tmp_path, text)


def test_a_file_saved_on_windows(tmp_path):
    assert load(tmp_path, "\ufeff[tcp]\r\nports = [80]\r\n").tcp.ports == (80,)


def test_paths_are_relative_to_the_file(tmp_path):
    assert load(tmp_path, "state_dir = 'state'").state_dir == tmp_path / "state"


def test_the_command_line_wins_and_is_checked_too(tmp_path):
    assert load(tmp_path, "listen = ':1'", listen="[::1]:2").address == ("::1", 2)
    assert load(tmp_path, "listen = ':1'", listen=None).address == ("", 1)
    with pytest.raises(InputError, match="--listen: '19847'"):
        load(tmp_path, "", listen="19847")


def test_a_user_without_a_home_or_a_name_has_defaults_too(monkeypatch):
    for name in "HOME", "XDG_STATE_HOME", "STATE_DIRECTORY":
        monkeypatch.delenv(name, raising=False)
    for name in "getuid", "geteuid":
        monkeypatch.setattr(os, name, lambda: 1_000_654_321)
    assert load_config(None).state_dir == Path("/var/lib/htl-agent")


def test_renaming_the_host_does_not_change_the_config_under_a_running_agent(monkeypatch):
    before = load_config(None)
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    assert load_config(None) == before
