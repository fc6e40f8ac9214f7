import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.units import to_seconds
from htl_agent.sources.host import HostSettings, watch_host


@pytest.mark.parametrize(
    "spellings",
    [
        ["%memused", "%%memused", "X..memused", "X.memused", "%MemUsed", " %memused "],
        ["all_%idle", "all_..idle", "all_%%idle", "%idle"],
        ["cswch/s", "cswch.s", "CSWCH/S", "cswch_s"],
        ["file-nr", "file.nr"],
        ["cpu3_%usr", "cpu3_%user", "CPU3_..user"],
        ["intr/s", "sum_intr/s", "sum_intr.s"],
        ["kv3:%memused", "KV3:X..memused"],
    ],
)
def test_spellings_of_one_counter_share_a_key(spellings):
    assert len(set(map(feature_key, spellings))) == 1


def test_different_counters_keep_different_keys():
    names = {
        *watch_host(HostSettings(), 0.01).row.names,
        *("Iused", "%Iused", "ldavg-1", "ldavg-15", "tps", "all_tps", "kv1:tps", "kv2:tps"),
        *("eth1.1_rxpck/s", "eth11_rxpck/s", "kv-1:tps", "kv.1:tps", "%util", "util"),
    }
    assert len(set(map(feature_key, names))) == len(names)


def test_every_name_of_the_agent_survives_r():
    for name in watch_host(HostSettings(), 0.01).row.names:
        mangled = re.sub(r"[^\w.]", ".", f"X{name}" if name[0] == "%" else name)
        assert feature_key(mangled) == feature_key(name)


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("file-nr", None),
        ("kv3:file-nr", "kv3"),
        ("kv3:eth0_rxpck/s", "kv3"),
        ("bond0:1_rxpck/s", None),
        ("eth0:web_rxpck/s", None),
        ("kv3:bond0:1_rxpck/s", "kv3"),
    ],
)
def test_an_interface_with_a_colon_is_not_a_host(name, host):
    assert split_host(name) == (host, name.removeprefix(f"{host}:"))


@given(st.text("abcXYZ019%./_-: ", max_size=20))
def test_a_key_ignores_letter_case(name):
    assert feature_key(name.swapcase()) == feature_key(name)


@pytest.mark.parametrize(
    ("unit", "seconds"),
    [
        *[("s", 1500), ("Seconds", 1500), ("ms", 1.5), (" msec ", 1.5), ("us", 0.0015)],
        *[("\u00b5s", 0.0015), ("\u03bcs", 0.0015), ("ns", 1.5e-6), ("min", 90_000)],
        *[("frames/s", None), ("m", None), ("", None), (None, None)],
    ],
)
def test_only_times_become_seconds(unit, seconds):
    assert to_seconds(1500, unit) == pytest.approx(seconds)


@pytest.mark.parametrize("feature", ["cpu0_%usr", "all_rxpck/s", "eth0_rxpck/s", "sda_tps"])
def test_a_host_may_be_named_like_an_interface(feature):
    assert split_host(f"br1:{feature}") == ("br1", feature)
