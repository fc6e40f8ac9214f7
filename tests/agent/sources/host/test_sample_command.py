import json
import os

import pytest

from htl_agent.sources.host.settings import COLLECTORS
from tests.support.programs import assert_refused, run


def sample(*trees, options=("--json",)):
    arguments = [word for tree in trees for word in ("--procfs", tree)]
    return run("htl-agent", "sample", *options, *arguments)


def test_a_live_row_is_one_json_line():
    result = sample()
    assert (result.returncode, result.stderr) == (0, "")
    (line,) = result.stdout.splitlines()
    features = json.loads(line)["features"]
    assert features["cswch/s"] > 0 and features["file-nr"] > 0 and "lo_rxpck/s" in features


def test_a_failing_collector_is_reported_beside_the_healthy_ones(host):
    old = host.save("old", 100, {"diskstats": "8 0 sda 1 2\n"})
    new = host.save("new", 104, {"meminfo": "\udcff\x00"})
    result = sample(old, new)
    assert result.returncode == 0
    disks, memory = result.stderr.splitlines()
    assert f"{old}/diskstats: line 1" in disks and f"{new}/meminfo" in memory
    features = json.loads(result.stdout)["features"]
    assert features["cswch/s"] == 900
    assert not {"%memused", "sda_tps", "tps", "eth0_%ifutil"} & features.keys()


def test_a_person_gets_tables_in_which_names_stay_text(host):
    def tree(folder, second):
        interfaces = host.net_dev({"[red]my_net\x1b": [1024 * second] * 16})
        return host.save(folder, second, {"net/dev": interfaces})

    output = sample(tree("old", 100), tree("new", 104), options=()).stdout
    rows = [line.split() for line in output.splitlines()]
    assert "over 4.00 s" in output
    assert ["host", "7", "900", "3"] in rows
    assert ["[red]my_net?", "1", "1024"] in [row[:3] for row in rows]
    assert [
        "softnet",
        "total/s",
        "dropd/s",
        "squeezd/s",
        "rx_rps/s",
        "flw_lim/s",
        "blg_len",
    ] in rows
    assert max(len(line.rstrip()) for line in output.splitlines()) <= 100


@pytest.mark.parametrize(
    ("trees", "words"),
    [
        (["old"], ["--procfs OLD --procfs NEW"]),
        (["old", "nowhere"], ["nowhere", "no such folder"]),
        (["new", "old"], ["older tree first"]),
        (["old", "old"], ["same uptime"]),
        (["old", "garbage"], ["garbage/uptime", "line 1"]),
        (["old", "old/net"], ["net/uptime", "No such file"]),
        (["old", "bare"], ["no counter", "bare/stat"]),
        (["old", "pipe"], ["pipe/uptime"]),
    ],
)
def test_bad_trees_are_refused_in_one_line(host, trees, words):
    host.save("old", 100)
    host.save("new", 104)
    host.save("garbage", 104, {"uptime": "nan\n"})
    os.mkfifo(host.save("pipe", 104, {"uptime": None}) / "uptime")
    (host.root / "bare").mkdir()
    (host.root / "bare/uptime").write_text("200.00 1.00\n")
    assert_refused(sample(*(host.root / tree for tree in trees)), *words)


def test_the_config_chooses_the_features(host, tmp_path):
    trees = host.save("old", 100), host.save("new", 104)
    config = tmp_path / "agent.toml"
    config.write_text('[host]\nexclude_disks = ["sdb"]\n')
    features = json.loads(sample(*trees, options=("--json", "--config", config)).stdout)["features"]
    assert "sda_tps" in features and "sdb_tps" not in features
    config.write_text(f"[host]\ndisable = {json.dumps(COLLECTORS)}\n")
    assert_refused(sample(*trees, options=("--config", config)), "host.disable")
