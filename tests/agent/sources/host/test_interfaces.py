import gc
import json
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.sources.host import HostSettings
from htl_agent.sources.host.interfaces import parse_net_dev
from tests.support.programs import BIN


def counters(packets, frame_errors=0):
    """An interface that receives packets of 1,250 bytes, and sends half as many."""
    return [1250 * packets, packets, 0, 0, 0, frame_errors, 0, 0, 625 * packets, *[0] * 7]


def step(host, names):
    old, new = (host.net_dev(dict.fromkeys(names, counters(count))) for count in (100, 200))
    return host.step("net/dev", old, new)


@given(
    st.from_regex(rb"x[!-~\x80-\xff]{0,14}", fullmatch=True),
    st.sampled_from([b"", b" ", b"    "]),
    st.lists(st.integers(0, 2**64 - 1), min_size=16, max_size=16),
)
def test_any_name_and_spacing_parses(name, gap, numbers):
    text = b"a|b\nc|d\n  " + name + b":" + gap + b" ".join(b"%d" % n for n in numbers) + b"\n"
    assert parse_net_dev(text, HostSettings().interface_filter()) == {name: numbers}


def test_names_with_colons_or_bad_bytes_become_valid_text(host):
    features = step(host, ["bond0:1", "wan\udcff"])
    assert features["bond0:1_rxpck/s"] == features["wan\\xff_rxpck/s"] == 100
    assert "wan\\xff" in host.sampler.receive_errors.crc


def test_guests_links_are_left_out(host):
    kept = ["lo", "eth0", "enp3s0", "eni1np1", "br-lan", "tap0", "docker0"]
    guests = ["veth12ab", "cali0a1b2c3d4e5", "lxc99", "eni0123456789a", "br-0123456789ab", "vnet4"]
    features = step(host, kept + guests)
    assert [name for name in kept + guests if f"{name}_rxpck/s" in features] == kept
    assert features["all_rxpck/s"] == 100 * len(kept)


def test_config_adds_to_the_default_exclusions_and_overrides_them(host):
    host.configure(exclude_interfaces=("tun*",), include_interfaces=("veth-wan",))
    names = ["eth0", "tun0", "veth-wan", "veth1"]
    features = step(host, names)
    assert [name for name in names if f"{name}_rxpck/s" in features] == ["eth0", "veth-wan"]


@pytest.mark.parametrize("prefix", ["veth", "ppp"])
def test_ten_thousand_passing_interfaces_leave_nothing_behind(host, prefix):
    def poll(names):
        return host.poll({"net/dev": host.net_dev(dict.fromkeys(["eth0", *names], counters(1)))})

    def held():
        gc.collect()
        ours = tracemalloc.Filter(True, "*/htl_agent/sources/host/*")
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces)

    poll([])
    before = poll([])
    tracemalloc.start()
    try:
        for batch in range(10):
            row = poll([f"{prefix}{batch}x{number}" for number in range(1000)])
            assert (row.names is before.names) == (prefix == "veth")
        row = poll([])
        assert held() < 100_000
    finally:
        tracemalloc.stop()
    assert row.names == before.names
    assert list(host.sampler.receive_errors.crc) == ["eth0"]


def test_the_total_counts_a_packet_once(host):
    entries = "eth0/device eth1/device lo/mtu bond0/lower_eth0 bond0.7/lower_bond0 wg0/mtu"
    host.sysfs({f"class/net/{entry}": "" for entry in entries.split()})
    features = step(host, ["lo", "eth0", "eth1", "bond0", "bond0.7", "wg0"])
    assert (features["all_rxpck/s"], features["bond0_rxpck/s"]) == (300, 100)


def test_without_hardware_the_total_counts_the_lowest_interfaces(host):
    host.sysfs({"class/net/eth0/mtu": "", "class/net/br0/lower_eth0": ""})
    assert step(host, ["eth0", "br0"])["all_rxpck/s"] == 100


def test_the_total_survives_a_rename(host):
    assert step(host, ["eth0"])["all_rxpck/s"] == step(host, ["enp1s0"])["all_rxpck/s"] == 100


@pytest.mark.parametrize(
    ("speed", "duplex", "percent"),
    [("10", "full", 10), ("10", "half", 15), ("-1", "unknown", None), ("0", "full", None)],
)
def test_utilisation_needs_a_known_speed(host, speed, duplex, percent):
    host.sysfs({"class/net/eth0/speed": f"{speed}\n", "class/net/eth0/duplex": f"{duplex}\n"})
    features = step(host, ["eth0"])
    assert features.get("eth0_%ifutil") == features.get("all_%ifutil") == percent


def test_a_new_speed_is_noticed_within_a_minute(host):
    host.sysfs({"class/net/eth0/speed": "10\n"})
    host.poll()
    names = host.poll().names
    host.sysfs({"class/net/eth0/speed": "100\n"})
    assert host.poll(seconds=60).names is names
    assert step(host, ["eth0"])["eth0_%ifutil"] == 1


def test_crc_errors_are_told_from_other_frame_errors(host):
    def poll(frame_errors, crc_errors):
        host.sysfs({"class/net/eth0/statistics/rx_crc_errors": f"{crc_errors}\n"})
        interfaces = {"eth0": counters(1, frame_errors), "lo": counters(1), "x": counters(1, 3)}
        host.poll({"net/dev": host.net_dev(interfaces)})
        return host.sampler.receive_errors.crc

    assert poll(9, 4) == poll(9, 4) == {"eth0": 4, "lo": 0}
    assert poll(15, 6) == {"eth0": 6, "lo": 0}


@pytest.mark.root
@pytest.mark.needs("unshare", "ip", "mount")
def test_a_namespace_keeps_its_own_veth():
    script = """
        mount -t sysfs sysfs /sys
        ip link add eth0 type veth peer name veth7
        ip link set eth0 up
        exec "$0" sample --json
    """
    command = ["unshare", "--net", "--mount", "sh", "-ec", script, BIN / "htl-agent"]
    features = json.loads(subprocess.check_output(command))["features"]
    assert features["eth0_%ifutil"] == features["all_rxpck/s"] == 0
    assert "veth7_rxpck/s" not in features
