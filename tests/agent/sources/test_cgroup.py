import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from htl_agent.core.rows import HostRow
from htl_agent.sources import cgroup
from htl_agent.sources.cgroup import Cgroups

ROW = HostRow(1.0, ("tps",), np.array([3.0]))


def write(folder, seconds):
    """A cgroup that has run for so long."""
    folder.mkdir(parents=True, exist_ok=True)
    us = seconds * 10_000
    (folder / "cpu.stat").write_text(
        f"usage_usec {150 * us}\nuser_usec {120 * us}\nsystem_usec {30 * us}\n"
        f"nr_throttled 4\nthrottled_usec {25 * us}\n"
    )
    (folder / "cpu.pressure").write_text(
        f"some avg10=0.00 avg60=0.00 avg300=0.00 total={9 * us}\nfull avg10=0.00 total={us}\n"
    )
    (folder / "memory.current").write_text("2097152\n")
    disk = f"rbytes={1024 * seconds} wbytes={4096 * seconds} rios=1 wios=2"
    (folder / "io.stat").write_text(f"8:0 {disk}\n8:16 {disk}\n253:0 \n")


def sample(cgroups, monotonic):
    row = cgroups.added_to(ROW, monotonic)
    return {name.removeprefix("cgroup-web_"): value for name, value in row.present().items()}


@pytest.mark.parametrize("place", ["web@1.service", "/system.slice/system-web.slice/web@1.service"])
def test_a_units_counters_join_the_row_and_survive_its_restart(tmp_path, monkeypatch, place):
    monkeypatch.setattr(cgroup, "ROOTS", (tmp_path,))
    (tmp_path / "cgroup.controllers").touch()
    write(tmp_path / "machine.slice/box.scope/web@1.service", 1)
    folder, cgroups = tmp_path / "system.slice/system-web.slice/web@1.service", Cgroups()
    cgroups.configure({"web": place})
    write(folder, 100)
    names = cgroups.added_to(ROW, 0).names
    write(folder, 102)
    rates = {"%usr": 120, "%sys": 30, "%throttled": 25, "%scpu": 9, "rkB/s": 2, "wkB/s": 8}
    assert sample(cgroups, 2) == pytest.approx({"tps": 3, "kbmemused": 2048, **rates})
    assert cgroups.errors() == {"cgroup": None}

    write(folder, 1)
    assert sample(cgroups, 3) == {"tps": 3, "kbmemused": 2048}
    shutil.rmtree(folder)
    assert sample(cgroups, 40) == {"tps": 3}
    assert place in cgroups.errors()["cgroup"]
    assert cgroups.added_to(ROW, 41).names is names
    for second in 42, 43:
        write(folder, second)
        found = sample(cgroups, second)
    assert found["%usr"] == pytest.approx(120)


def test_the_kernels_own_files_are_read():
    if not any((root / "cgroup.controllers").exists() for root in cgroup.ROOTS):
        pytest.skip("no cgroup v2")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    cgroups = Cgroups()
    cgroups.configure({"web": own})
    sample(cgroups, 0)
    before = os.times().children_user
    subprocess.run([sys.executable, "-c", "sum(range(10**7))"], check=True)
    found = sample(cgroups, 1)
    assert found["%usr"] + found["%sys"] >= 50 * (os.times().children_user - before) > 0
