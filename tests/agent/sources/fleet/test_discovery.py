import asyncio
import json

import pytest

from htl_agent.core.errors import InputError
from htl_agent.daemon.config import load_config
from htl_agent.sources.fleet.discovery import AgentFiles, PartlyDiscovered
from htl_agent.sources.fleet.targets import Targets

GROUPS = [
    {"targets": ["web1:9000", "[2001:db8::7]:19847", "10.0.3.7"], "labels": {"zone": "a"}},
    {"targets": ["db1:19847"], "labels": {"__scheme__": "https"}},
    {"targets": None},
]
URLS = [
    "http://web1:9000",
    "http://[2001:db8::7]:19847",
    "http://10.0.3.7:19847",
    "https://db1:19847",
]
YAML = """---
# made by the inventory
- targets: [web1:9000, '[2001:db8::7]:19847', 10.0.3.7]
  labels: {zone: 1}
- targets:
  - db1:19847
  labels:
    __scheme__: https
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.json", json.dumps(GROUPS, indent=1)), ("a.yml", YAML)]
)
def test_prometheus_files_as_people_save_them(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert AgentFiles(tmp_path / name, uses_tls=False)() == URLS


@pytest.mark.parametrize(
    ("descriptors", "count", "words"), [(1024, 614, "ulimit -n"), (8192, 1000, "use Kafka")]
)
def test_agents_past_the_limit_are_left_out_and_named(monkeypatch, descriptors, count, words):
    monkeypatch.setattr("resource.getrlimit", lambda _: (descriptors, descriptors))
    targets = Targets(
        [lambda: [f"http://127.0.0.1:{it + 1}" for it in range(50_000)]], lambda: None
    )
    assert len(asyncio.run(targets.once())) == count
    assert words in targets.problems["limit"]


def test_a_long_word_of_a_broken_file_is_cut_short(tmp_path):
    (tmp_path / "a.yml").write_text("- *" + "a" * 5000)
    with pytest.raises(InputError, match=r"undefined alias 'a{1,200}$"):
        AgentFiles(tmp_path / "a.yml", uses_tls=False)()


def test_a_file_cannot_switch_tls_off(tmp_path):
    (tmp_path / "a.yml").write_text("- {targets: [web1], labels: {__scheme__: http}}")
    assert AgentFiles(tmp_path / "a.yml", uses_tls=True)() == ["https://web1:19847"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not valid JSON"),
        ('[{"targets": ["web', "not valid JSON"),
        ('{"targets": []}', "not a list of groups"),
        ('[{"targets": ["http://web1:9"]}]', "'http://web1:9' is not HOST:PORT"),
        ('[{"targets": ["me:secret@web1:9"]}]', "target 'web1:9' is not"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_a_broken_file_keeps_its_agents_and_holds_up_no_other(tmp_path, text, words):
    files = AgentFiles(tmp_path / "*.json", uses_tls=False)
    (tmp_path / "a.json").write_text('[{"targets": ["old:1"]}]')
    files()
    (tmp_path / "a.json").write_text(text)
    (tmp_path / "b.json").write_text('[{"targets": ["new:1"]}]')
    with pytest.raises(PartlyDiscovered, match=words) as raised:
        files()
    assert raised.value.urls == ["http://old:1", "http://new:1"]
    (tmp_path / "a.json").unlink()
    assert files() == ["http://new:1"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[fleet]", "nothing to read; set fleet.agents or kafka.brokers"),
        ('fleet.agents = ["web1:19847"]', "entry 1 must be a URL with a port"),
        ('fleet.agents = ["http://a:1", "http://web1"]', "entry 2 must be a URL with a port"),
        ('fleet.agents = ["http://web1:99999"]', "must be a URL with a port"),
        ('fleet.agents = ["http://a..b:1"]', "must be a URL with a port"),
        ('fleet.agents = ["http://me:secret@web1:1"]', "must hold no login"),
        ('fleet = {agents = ["http://a:1"], ca_file = "ca.pem"}', "must be https://"),
        ('fleet = {agents = ["http://a:1"], username = "me"}', "must be set together"),
        ('fleet.agent = ["http://a:1"]', "did you mean fleet.agents"),
        ('share_records_with = ["fleet.example"]', "share_records_with: 'fleet.example' is not"),
    ],
)
def test_a_wrong_config_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(InputError, match=words) as raised:
        load_config(tmp_path / "agent.toml")
    assert "secret" not in str(raised.value)
