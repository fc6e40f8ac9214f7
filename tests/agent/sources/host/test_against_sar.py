"""The features beside sar's own numbers: on made-up trees, on sysstat's, and on this kernel."""

import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from htl_agent.sources.host import HostSampler, HostSettings, compare_trees
from tests.support.programs import run
from tests.support.reference_data import reference

NETWORK = "DEV,EDEV,SOCK,IP,EIP,TCP,ETCP,UDP,SOCK6,IP6,EIP6,UDP6,SOFT"
REPORTS = f"-u ALL -P ALL -w -I SUM -q ALL -r ALL -S -W -B -b -d -v -n {NETWORK}"
# The first column of each report that the agent does not collect.
OTHER_REPORTS = {
    *("kbhugfree", "rcvin/s", "call/s", "scall/s", "imsg/s", "ierr/s", "imsg6/s", "ierr6/s"),
    *("fch_rxf/s", "MHz", "%cap", "manufact", "MBfsfree"),
}
# Releases of sar differ on the first two, and have dropped the last.
RELEASE_DEPENDENT = {"kbmemused", "%memused", "%vmeff"}


def sar_features(sadf_text):
    features = {}
    for line in sadf_text.splitlines():
        cells = line.split(";")[3:]
        if line.startswith("#"):
            columns = cells
        elif columns[0] == "INTR":
            if cells[0] == "sum":
                names = ["intr/s", *(f"cpu{cpu}_intr/s" for cpu in range(len(cells) - 2))]
                features.update(zip(names, map(float, cells[1:]), strict=True))
        elif OTHER_REPORTS.isdisjoint(columns[:2]):
            row = dict(zip(columns, cells, strict=True))
            prefix = ""
            if columns[0] in ("DEV", "IFACE"):
                prefix = f"{row.pop(columns[0])}_"
            elif cpu := row.pop("CPU", None):
                prefix = "all_" if cpu == "-1" else f"cpu{cpu}_"
            features |= {prefix + column: float(cell) for column, cell in row.items()}
    return features


def sadc(archive):
    """The command that adds one record to the archive."""
    folders = ("/usr/lib/sysstat", "/usr/lib64/sa", "/usr/lib/sa", "/usr/libexec/sysstat")
    program = next(path for folder in folders if (path := Path(folder, "sadc")).exists())
    return [program, "-S", "DISK,INT,SNMP,IPV6", "1", "1", archive]


def report(archive, wrapper=()):
    command = [*wrapper, "sadf", "-d", archive, "--", *REPORTS.split()]
    text = subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
    text = text.replace(";retrans/s;", ";retrseg/s;")  # TCP's column, as older releases name it
    return {k: v for k, v in sar_features(text).items() if k not in RELEASE_DEPENDENT}


def disagreements(ours, sars):
    return {
        name: (ours.get(name), value)
        for name, value in sars.items()
        if ours.get(name) != pytest.approx(value, abs=0.00501)
    }


def test_sysstats_own_trees_give_its_expected_output():
    folder = reference("sysstat")
    trees = ("--procfs", folder / "proc1", "--procfs", folder / "proc2")
    result = run("htl-agent", "sample", "--json", *trees)
    assert (result.returncode, result.stderr) == (0, "")
    expected = sar_features((folder / "expected.sadf-d").read_text())
    assert len(expected) > 500
    # The trees hold no link speeds and no backlogs, for which sar prints 0.
    unknown = {name: (None, 0) for name in expected if name.endswith(("%ifutil", "blg_len"))}
    assert disagreements(json.loads(result.stdout)["features"], expected) == unknown


@pytest.mark.root
@pytest.mark.needs("sadf", "unshare", "mount")
def test_sar_reads_the_same_from_trees_where_every_counter_differs(host, tmp_path):
    old, new = host.save("old", 100), host.save("new", 107)
    entries = ("block/sda/device", "block/sdb/device", "devices/system/cpu/cpu0/online")
    host.sysfs(dict.fromkeys([*entries, "devices/system/cpu/cpu1/online"], "1\n"))
    for minor, disk in ((0, "sda"), (16, "sdb")):
        (tmp_path / "sys/dev/block").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"sys/dev/block/8:{minor}").symlink_to(f"../../block/{disk}")

    def seeing(tree):
        script = 'mount --bind "$1" /sys; mount --bind "$2" /proc; shift 2; exec "$@"'
        return ["unshare", "--mount", "sh", "-ec", script, "sh", tmp_path / "sys", tree]

    for tree in (old, new):
        subprocess.run([*seeing(tree), *sadc(tmp_path / "sa")], check=True)
    sars = report(tmp_path / "sa", seeing(new))
    assert len(sars) > 200
    ours = compare_trees(HostSettings(), old, new).row.present()
    assert disagreements(ours, sars) == {"lo_%ifutil": (None, 0), "eth0_%ifutil": (None, 0)}


def make_load(folder, seconds):
    end = time.monotonic() + seconds
    with socket.create_server(("127.0.0.1", 0)) as server, (folder / "load").open("wb") as file:
        while time.monotonic() < end:
            with socket.create_connection(server.getsockname()) as client:
                client.sendall(bytes(2000))
                with server.accept()[0] as peer:
                    file.write(peer.recv(2000))
            os.fsync(file.fileno())
            time.sleep(0.02)


def ticks():
    """Spent so far by all CPUs, and by the first."""
    lines = Path("/proc/stat").read_text().splitlines()[:2]
    return np.array([sum(map(int, line.split()[1:9])) for line in lines])


@pytest.mark.needs("sadf")
def test_sar_on_this_kernel_lies_between_a_shorter_and_a_longer_sample(tmp_path):
    """One sampler's interval holds sar's, which holds the other's, however busy the host is."""
    with (
        contextlib.closing(HostSampler(HostSettings())) as outer,
        contextlib.closing(HostSampler(HostSettings())) as inner,
    ):
        # Each sampler is told of one second, so that its rates are counts.
        outer_start, outer_ticks = time.monotonic(), -ticks()
        outer.sample(0, 0)
        subprocess.run(sadc(tmp_path / "sa"), check=True)
        inner.sample(0, 0)
        inner_start, inner_ticks = time.monotonic(), -ticks()
        make_load(tmp_path, 2)
        inner_ticks += ticks()
        shortest = time.monotonic() - inner_start - 0.01  # sar's clock counts hundredths
        least = inner.sample(1, 0).present()
        subprocess.run(sadc(tmp_path / "sa"), check=True)
        most = outer.sample(1, 0).present()
        longest = time.monotonic() - outer_start + 0.01
        outer_ticks += ticks()
    sars = report(tmp_path / "sa")

    # Some releases of sar count each stolen page twice.
    rates = {name for name in sars.keys() & least.keys() & most.keys() if name.endswith("/s")}
    for name in rates - {"pgsteal/s"}:
        assert least[name] / longest - 0.01 <= sars[name] <= most[name] / shortest + 0.01, name
    loaded = {"cswch/s", "intr/s", "lo_rxkB/s", "active/s", "oseg/s", "irec/s", "all_total/s"}
    assert all(least[name] > 0 for name in loaded) and loaded <= rates
    slack = 100 * max(outer_ticks / inner_ticks - 1) + 3  # stolen time is counted in lumps
    for name in ("all_%usr", "all_%sys", "all_%idle", "cpu0_%idle"):
        assert sars[name] == pytest.approx(least[name], abs=slack), name
    assert sars["ldavg-15"] == pytest.approx(most["ldavg-15"], abs=0.5)
