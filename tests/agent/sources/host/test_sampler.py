import contextlib
import gc
import os
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from htl_agent.sources.host import HostSampler, HostSettings
from htl_agent.sources.host.settings import COLLECTORS
from htl_agent.sources.procfs import ProcFiles

READERS = {
    "stat": "cpu",
    "interrupts": "interrupts",
    "loadavg": "load",
    "meminfo": "memory",
    "vmstat": "paging",
    "diskstats": "disks",
    "net/dev": "interfaces",
    "net/sockstat": "sockets",
    "net/snmp": "protocols",
    "net/snmp6": "ipv6",
    "net/sockstat6": "ipv6",
    "sys/fs/file-nr": "tables",
    "net/softnet_stat": "softnet",
    "pressure/io": "pressure",
}


def test_the_first_poll_takes_baselines_and_names_then_hold(host):
    assert host.poll() is None
    first, second = host.poll(), host.poll()
    assert first.names is second.names
    assert len(set(first.names)) == len(first.names) == len(first.values)
    assert host.sampler.status == dict.fromkeys(COLLECTORS)


@pytest.mark.parametrize("text", [None, "", "<html>not found</html>\n"])
@pytest.mark.parametrize(("file", "collector"), READERS.items())
def test_an_unreadable_file_fails_its_collector_alone(host, file, collector, text):
    if (file, text) == ("diskstats", ""):
        text = "8 0 sda 1 2 3\n"  # an empty one is a host without disks
    host.poll()
    healthy = host.poll()
    its_names = host.sampler.features_by_collector()[collector]
    broken = host.poll({file: text})
    assert [name for name, reason in host.sampler.status.items() if reason] == [collector]
    assert file in host.sampler.status[collector]
    assert broken.names is healthy.names
    assert broken.present() == {k: v for k, v in healthy.present().items() if k not in its_names}
    assert host.poll().present().items() <= healthy.present().items()
    assert host.poll().present() == healthy.present()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    st.sampled_from(list(READERS)),
    st.floats(0, 1),
    st.integers(0, 300),
    st.binary(max_size=8) | st.sampled_from([b"\n", b" ", b":", b"9" * 400]),
)
def test_damage_to_a_file_stops_nothing_else(host, file, where, cut, inserted):
    host.poll()
    path = host.save("proc", host.second + 1) / file
    text = path.read_bytes()
    start = int(where * len(text))
    path.write_bytes(text[:start] + inserted + text[start + cut :])
    row = host.sampler.sample(host.second + 0.5, 0)
    assert len(row.names) == len(row.values)
    assert {name for name, reason in host.sampler.status.items() if reason} <= {READERS[file]}


def test_a_hidden_proc_is_an_error_and_never_zeros(host):
    host.sampler.sample(1, 1)
    assert np.isnan(host.sampler.sample(2, 2).values).all()
    assert all(host.sampler.status.values())
    assert host.sampler.receive_errors.tcp_checksum is None


def test_a_facility_that_the_kernel_lacks_is_no_failure(host):
    lacking = {"pressure/cpu": None, "net/sockstat6": None}
    host.poll(lacking)
    row = host.poll(lacking)
    assert host.sampler.absent.keys() == {"pressure", "ipv6"}
    assert host.sampler.status == dict.fromkeys(set(COLLECTORS) - {"pressure", "ipv6"})
    assert "%sio" not in row.names
    assert "tcp6sck" in host.poll().present()  # the module was loaded later


def test_interrupts_that_a_container_runtime_blanks_are_no_failure(host):
    blanked = host.save("proc", 1) / "interrupts"
    blanked.unlink()
    blanked.symlink_to(os.devnull)
    host.sampler.sample(1, 1)
    assert "intr/s" not in host.sampler.sample(2, 2).names
    assert list(host.sampler.absent) == ["interrupts"]
    assert not any(host.sampler.status.values())


def test_a_step_of_the_wall_clock_changes_only_the_timestamp(host):
    host.poll(wall=50_000)
    before, after = host.poll(wall=50_001), host.poll(wall=50_002 - 3600)
    assert after.time == 46_402
    assert after.present() == before.present()


def test_rates_divide_by_the_time_that_passed(host):
    host.poll()
    assert host.poll(seconds=7).present()["cswch/s"] == 900
    assert host.poll(seconds=0) is None
    assert host.poll().present()["cswch/s"] == 900


def test_checksum_errors_are_a_total_and_a_rate(host):
    host.poll()
    before = host.sampler.receive_errors.tcp_checksum
    rate = host.poll().present()["isegcsum/s"]
    assert host.sampler.receive_errors.tcp_checksum - before == rate > 0


def test_used_memory_is_total_less_available(host):
    host.poll()
    features = host.poll().present()
    assert (features["kbmemused"], features["%memused"]) == (2_000_000, 25)
    old_kernel = host.poll({"meminfo": "MemTotal: 100 kB\nMemFree: 40 kB\n"}).present()
    assert old_kernel["kbmemfree"] == 40 and "%memused" not in old_kernel


@pytest.mark.parametrize(
    ("keys", "stolen", "scanned"),
    [
        ("pgsteal_kswapd_dma pgsteal_direct_normal pgscan_direct_dma pgscan_direct_normal", 20, 20),
        ("pgsteal_kswapd pgsteal_direct pgscan_direct pgscan_direct_throttle", 20, 10),
        ("pgsteal_kswapd pgsteal_direct pgsteal_anon pgsteal_file pgscan_direct", 20, 10),
    ],
)
def test_reclaimed_pages_are_counted_once_on_every_kernel(host, keys, stolen, scanned):
    old, new = ("".join(f"{key} {n}\n" for key in ["pgfault", *keys.split()]) for n in (5, 15))
    features = host.step("vmstat", old, new)
    assert (features["pgsteal/s"], features["pgscand/s"]) == (stolen, scanned)


def test_a_collector_that_is_switched_off_is_not_read(host):
    host.configure(disable=("memory",))
    host.poll()
    assert "%memused" not in host.poll({"meminfo": None}).names
    assert "memory" not in host.sampler.status


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"disable": ["disk"]}, "disable.*'disk'.*disks"),
        ({"per_cpu": "no"}, "per_cpu"),
        ({"percpu": True}, "percpu"),
        ({"exclude_disks": ["/dev/sda"]}, "exclude_disks.*/dev/sda"),
        ({"exclude_interfaces": ["^tun.*$"]}, "exclude_interfaces"),
        ({"include_interfaces": ["eth0, eth1"]}, "include_interfaces"),
    ],
)
def test_a_bad_setting_is_refused_by_name(table, words):
    with pytest.raises(msgspec.ValidationError, match=words):
        msgspec.convert(table, HostSettings)


def test_open_files_give_fresh_counts_and_are_all_closed():
    def descriptors():
        """Under /proc alone: earlier tests' threads and garbage close others at any time."""
        count = 0
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += link.readlink().is_relative_to("/proc")
        return count

    gc.collect()
    before = descriptors()
    with contextlib.closing(HostSampler(HostSettings())) as sampler:
        sampler.sample(0, 0)
        held = descriptors()
        for second in (1, 2):
            os.waitpid(os.posix_spawnp("true", ["true"], {}), 0)
            assert sampler.sample(second, 0).present()["proc/s"] >= 1
        assert not any(sampler.status.values())
        assert descriptors() == held
    assert descriptors() <= before < held


def test_a_kernel_file_of_many_pages_is_read_whole():
    with contextlib.closing(ProcFiles(Path("/proc"))) as proc:
        for _ in range(2):
            text = proc.read("self/smaps")
            assert len(text) > 20_000 and b"[stack]" in text
