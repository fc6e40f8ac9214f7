import subprocess
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from htl_agent.core.errors import InputError
from htl_agent.sources.host import HostSettings, compare_trees, watch_host
from htl_trainer.datasets.load import FeatureFile, Inputs, load_features
from tests.support.reference_data import reference

STAMP = "2023-11-14 22:13:20 UTC"


def section(columns, *rows, stamp=STAMP):
    lines = [f"# hostname;interval;timestamp;{columns}", *(f"web;1;{stamp};{row}" for row in rows)]
    return "\n".join(lines) + "\n"


def features(table, row=0):
    return dict(zip(table.names, table.values[row].tolist(), strict=True))


@pytest.mark.parametrize("columns", ["%user;%system", "%usr;%sys"])
def test_cpu_minus_one_alone_is_the_total(read, columns):
    assert features(read(section(f"CPU;{columns}", "-1;30;2", "0;10;1", "1;50;3"))) == {
        "all_%usr": 30,
        "all_%sys": 2,
        "cpu0_%usr": 10,
        "cpu0_%sys": 1,
        "cpu1_%usr": 50,
        "cpu1_%sys": 3,
    }


def test_each_header_resets_the_columns_and_unused_activities_are_skipped(read):
    text = (
        section("proc/s;cswch/s", "1;200")
        + section("INTR;CPU*", "sum;90;40;50", "7;3;3")
        + section("call/s;retrans/s", "5;6")
        + section("BAT;%cap;status", "0;80;Full")
        + section("atmptf/s;retrans/s", "0;4")
    )
    expected = {"proc/s": 1, "cswch/s": 200, "intr/s": 90, "atmptf/s": 0, "retrseg/s": 4}
    assert features(read(text)) == expected
    assert features(read(section("INTR;intr/s", "-1;90", "7;3"))) == {"intr/s": 90}


def test_restarts_and_comments_never_become_samples(read):
    restart = "web;-1;2023-11-14 22:00:00 UTC;LINUX-RESTART\t(2 CPU)\n"
    comment = "web;-1;2023-11-14 22:14:00 UTC;COM deploy; take 2\n"
    later = section("tps", "7", stamp="2023-11-14 22:20:00 UTC")
    table = read(restart + section("tps", "5") + comment + restart + later)
    assert (table.times.tolist(), table.values.tolist()) == ([1700000000, 1700000400], [[5], [7]])
    assert any("restarts: 2" in note for note in table.notes)


def test_decimal_commas(read):
    assert features(read(section("a;b;c", "4,5;4.5;1,250"))) == {"a": 4.5, "b": 4.5, "c": 1.25}


@pytest.mark.parametrize("stamp", [STAMP, "1700000000", "2023-11-14 17:13:20"])
def test_utc_epoch_and_local_times(read, stamp):
    table = read(section("tps", "5", stamp=stamp), timezone=ZoneInfo("America/New_York"))
    assert table.times.tolist() == [1700000000]


def test_the_hour_that_local_time_repeats_keeps_both_passes(read):
    clocks = ["02:00", "02:40", "02:00", "02:40"]
    text = "".join(
        section(column, str(at), stamp=f"2023-10-29 {clock}:00")
        for column in ("tps", "proc/s")
        for at, clock in enumerate(clocks)
    )
    table = read(text, timezone=ZoneInfo("Europe/Paris"))
    assert np.diff(table.times).tolist() == [2400, 1200, 2400]
    assert table.values.tolist() == [[at, at] for at in range(4)]


def test_totals_count_each_packet_and_request_once(read):
    links = ("lo;1;0", "eth0;10;5", "eth1;20;9", "bond0;30;7", "eth0.5;4;1", "veth1a;99;1")
    disks = ("sda;10;2;30", "sda1;10;2;30", "dm-0;10;2;30", "sdb;30;6;50", "loop0;5;5;5")
    found = features(
        read(section("IFACE;rxpck/s;%ifutil", *links) + section("DEV;tps;await;%util", *disks))
    )
    totals = {name: value for name, value in found.items() if name.startswith("all_")}
    assert totals == {
        "all_rxpck/s": 31,
        "all_%ifutil": 9,
        "all_tps": 40,
        "all_await": 5,
        "all_%util": 50,
    }
    assert found["bond0_rxpck/s"] == 30
    assert not {"veth1a_rxpck/s", "loop0_tps"} & found.keys()


def test_a_recording_that_was_cut_off_keeps_its_whole_rows(read):
    table = read(section("a;b", "1;2") + "web;1;2023-11-14 22:13:21 UTC;3")
    assert table.values.tolist() == [[1, 2]]
    assert "cut short" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (section("CPU;%user[...];proc/s", "-1;1;0;1;5"), "without -h"),
        (section("tps", "1") + section("tps", "2").replace("web", "db"), "line 4: .*several hosts"),
        (section("tps", "lots"), "line 2: 'lots' in column 'tps'"),
        (section("tps", "1;2"), "line 2: 5 cells"),
        (section("tps"), "no samples"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.needs("sar", "sadf")
def test_a_real_recording_has_the_names_of_the_live_agent(read, tmp_path):
    recording = tmp_path / "sa"
    subprocess.run(["sar", "-A", "-o", recording, "1", "1"], check=True, capture_output=True)
    text = subprocess.run(["sadf", "-d", recording, "--", "-A"], check=True, capture_output=True)
    recorded = set(read(text.stdout).names)
    live = {name for name in watch_host(HostSettings(), 0.01).row.names if "all_" in name[:4]}
    live |= {"cswch/s", "intr/s", "retrseg/s", "%memused", "cpu0_%usr", "lo_rxpck/s", "file-nr"}
    assert live - recorded <= {"all_blg_len"}  # sysstat added it in 12.6


def test_sysstat_s_own_example_gives_the_agent_s_values():
    folder = reference("sysstat")
    recorded = features(load_features(Inputs([FeatureFile(folder / "expected.sadf-d")])))
    live = compare_trees(HostSettings(), folder / "proc1", folder / "proc2").row.present()
    names = ["all_%usr", "cswch/s", "%memused", "all_tps", "all_await", "all_%util", "all_rkB/s"]
    assert [recorded[n] for n in names] == pytest.approx([live[n] for n in names], abs=0.05)


@pytest.mark.parametrize("used", ["1600000;20.00", "2000000;25.00"], ids=["older", "current"])
def test_memory_used_follows_the_agents_formula_from_any_release(read, used):
    table = read(section("kbmemfree;kbavail;kbmemused;%memused", f"1000000;6000000;{used}"))
    assert (features(table)["kbmemused"], features(table)["%memused"]) == (2_000_000, 25)
