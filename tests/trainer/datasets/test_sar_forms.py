"""sar's printed report, `sadf -j` and the binary file, against `sadf -d`."""

import lzma
import os
import re
import subprocess

import numpy as np
import pytest

from htl_agent.core.errors import InputError

MIDNIGHT = 1_700_006_400  # 15 November 2023


def report(day, clocks, average="Average:", mark="."):
    before, *samples = clocks
    lines = [f"Linux 6.1.0 (web) \t{day} \t_x86_64_\t(2 CPU)", ""]
    for header, row in (("CPU %user", "all {}.50"), ("tps DEV", "{}.25 sda"), ("cswch/s", "{}")):
        lines += [f"{before}   {header}"]
        lines += [f"{at}   {row.replace('.', mark).format(n)}" for n, at in enumerate(samples)]
        lines += [f"{average}   {row.format(99)}", ""]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        report("11/14/23", ["23:40:00", "23:50:00", "00:00:00", "00:10:00"]),
        report("11/14/2023", ["11:40:00 PM", "11:50:00 PM", "12:00:00 AM", "12:10:00 AM"]),
        report(
            "14/11/23",
            [f"{it} UTC" for it in ("11:40:00 pm", "11:50:00 pm", "12:00:00 am", "12:10:00 am")],
        ),
        report("14.11.2023", ["23:40:00", "23:50:00", "00:00:00", "00:10:00"], "Durchschn.:", ","),
        report("2023-11-14", ["23.40.00", "23.50.00", "00.00.00", "00.10.00"], "Moyenne :", ","),
        report("2023年11月14日", ["23時40分00秒", "23時50分00秒", "00時00分00秒", "00時10分00秒"]),
        report(
            "2023년 11월 14일",
            [f"{h}시 {m}0분 00초" for h, m in ((23, 4), (23, 5), ("00", 0), ("00", 1))],
        ),
    ],
    ids=["C", "12-hour", "with a zone", "German", "dotted", "Japanese", "Korean"],
)
def test_a_report_in_any_locale_runs_on_past_midnight(read, text):
    table = read(text)
    assert (table.times - MIDNIGHT).tolist() == [-600, 0, 600]
    assert table.names == ("all_%usr", "sda_tps", "cswch/s", "all_tps")
    assert table.values[:, :3].tolist() == [[n + 0.5, n + 0.25, n] for n in range(3)]


def test_several_days_and_a_restart(read):
    first = report("11/12/23", ["23:40:00", "23:50:00"])
    second = report("11/13/23", ["00:00:00", "00:10:00"])
    table = read(first + second.replace("\n\n", "\n\n00:00:00  LINUX RESTART\t(2 CPU)\n\n", 1))
    assert (table.times - MIDNIGHT + 2 * 86_400).tolist() == [-600, 600]
    with pytest.raises(InputError, match=r"11/12/23 is ambiguous.*--date-order"):
        read(first)


def test_rounded_values_are_refused(read):
    with pytest.raises(InputError, match=r"line 4: '21\.0G'.*without -h"):
        read("Linux 6.1 (web) 11/14/23\n\n10:00:00 kbmemfree\n10:00:01 21.0G\n")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("sar") / "sa14"
    subprocess.run(["sar", "-A", "-o", path, "1", "1"], check=True, capture_output=True)
    return path


def output(*command):
    environment = {**os.environ, "LC_ALL": "C", "TZ": "UTC", "S_TIME_FORMAT": "ISO"}
    return subprocess.check_output(command, env=environment)


FORMS = {
    "binary": lambda path: path.read_bytes(),
    "binary, xz": lambda path: lzma.compress(path.read_bytes()),
    "sar -A": lambda path: output("sar", "-A", "-f", path),
    "sadf -j": lambda path: output("sadf", "-j", path, "--", "-A"),
    "sadf -j, commas": lambda path: re.sub(rb"(: \d+)\.", rb"\1,", FORMS["sadf -j"](path)),
}


@pytest.mark.needs("sar", "sadf")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_real_recording_gives_the_same_table(read, recording, form):
    expected = read(output("sadf", "-d", recording, "--", "-A"))
    table = read(FORMS[form](recording))
    assert sorted(table.names) == sorted(expected.names)
    assert table.times.tolist() == expected.times.tolist()
    order = [table.names.index(name) for name in expected.names]
    np.testing.assert_allclose(table.values[:, order], expected.values, atol=0.011)


@pytest.mark.needs("sadf")
def test_a_binary_file_that_sadf_cannot_read_is_refused_with_the_way_out(read, monkeypatch):
    with pytest.raises(InputError, match=r"sadf cannot read it .*on the host that wrote it"):
        read(b"\x96\xd5\x70\x21" + bytes(400))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs sysstat installed"):
        read(b"\x96\xd5\x70\x21" + bytes(400))
