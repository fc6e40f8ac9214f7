import bz2
import gzip
import lzma
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_agent.sources.fleet.intake import MAX_FEATURES
from htl_trainer.datasets import table as limits
from htl_trainer.datasets.load import FeatureFile, Inputs, load_features
from htl_trainer.datasets.numbers import parse_number
from htl_trainer.datasets.table import ReadOptions
from htl_trainer.datasets.tables.cells import CellReader
from htl_trainer.datasets.times import parse_times

CLEAN = "time,%memused,cswch/s\n1700000000,45.25,1200\n1700000001,46.5,13000.5\n"
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)
PARIS = ZoneInfo("Europe/Paris")

AS_SAVED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "JSON lines": '{"time": 1700000000, "kind": "host", "features": {"%memused": 45.25, '
    '"cswch/s": 1200}}\n\n{"features": {"cswch/s": 13000.5, "%memused": 46.5}, '
    '"time": 1700000001}\n',
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": CLEAN.replace(",", "    "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted commas": HEADER + '1700000000,"45,25",1200\n1700000001,"46,5","13.000,5"\n',
    "grouped digits": HEADER + '1700000000,45.25%,"1,200"\n1700000001,46.5%,13 000.5\n',
    "title": "Counters of kv1, second try\nExported,2024-01-02\n\n" + CLEAN,
    "padded title": "Counters,,\nHost,kv1,\n,,\n" + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "commented header": "# made by a script\n# " + CLEAN,
    "empty rows": "\n" + HEADER + "\n" + FIRST + ",,\n" + SECOND + "\n\n",
    "units": HEADER + "s,%,1/s\n" + FIRST + SECOND,
    "no units": HEADER + ",-,-\n" + FIRST + SECOND,
    "totals": CLEAN + "Total,91.75,14200.5\nEnd of export\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined with cat": HEADER + FIRST + "\ufeffcswch/s,time,%memused\n13000.5,1700000001,46.5\n",
    "reordered": "cswch.s,X..memused,TimeStamp\n1200,45.25,1700000000\n13000.5,46.5,1700000001\n",
    "index and text": ",time,host,%memused,cswch/s\n"
    "0,1700000000,kv1,45.25,1200\n1,1700000001,kv1,46.5,13000.5\n",
    "date and time apart": "Date,Time,%memused,cswch/s\n"
    "14.11.2023,22:13:20,45.25,1200\n14.11.2023,22:13:21,46.5,13000.5\n",
    "unnamed date": "%memused,when,cswch/s\n"
    "45.25,2023-11-14 22:13:20,1200\n46.5,2023-11-14 22:13:21,13000.5\n",
    "spreadsheet days": HEADER + "45244.9259259259,45.25,1200\n45244.9259375,46.5,13000.5\n",
}


def by_key(table):
    return {feature_key(n): table.values[:, at].tolist() for at, n in enumerate(table.names)}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them_read_the_same(read, form):
    table = read(AS_SAVED[form])
    assert table.times.tolist() == [1700000000, 1700000001]
    assert by_key(table) == {"%memused": [45.25, 46.5], "cswch_s": [1200, 13000.5]}


@pytest.mark.parametrize(
    "time",
    [
        *("1700000000", "1700000000.0", "1700000000000", "1700000000000000", "20231114221320"),
        *("2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00", "2023-11-14 22:13:20 UTC"),
        *("14/11/2023 22:13:20", "11/14/2023 10:13:20 PM", "14.11.23 22:13:20,0"),
        *("2023/11/14 22:13:20", "14-Nov-2023 22:13:20", "Tue Nov 14 22:13:20 UTC 2023"),
        *("November 15, 2023 00:13:20 GMT+2", "2023-11-14 23:13:20 +0100 CET"),
    ],
)
def test_spellings_of_one_moment(read, time):
    table = read(f"time;tps\n{time};1\n")
    assert (table.times.tolist(), table.dated, table.keys) == ([1700000000], True, [time])


def test_an_ambiguous_date_needs_the_user_s_word(read):
    text = "time,tps\n01/02/2024 00:00,1\n"
    with pytest.raises(InputError, match=r"line 2: the date 01/02/2024 is ambiguous.*--date-order"):
        read(text)
    february, january = (datetime(2024, *day, tzinfo=UTC).timestamp() for day in ((2, 1), (1, 2)))
    assert read(text, date_order="dmy").times[0] == february
    assert read(text, date_order="mdy").times[0] == january
    assert read(text + "13/02/2024 00:00,1\n").times[0] == february


def test_zoneless_times_take_the_stated_zone_through_a_clock_change(read):
    clocks = ("01:50", "02:10", "02:50", "02:10", "02:50", "03:10")
    table = read("time,tps\n" + "".join(f"2023-10-29 {c},1\n" for c in clocks), timezone=PARIS)
    assert table.times[0] == datetime(2023, 10, 28, 23, 50, tzinfo=UTC).timestamp()
    assert (np.diff(table.times) / 60).tolist() == [20, 40, 20, 40, 20]
    assert "Europe/Paris" in table.notes[0]
    assert read("time,tps\n2023-11-14 23:13:20 CET,1\n", timezone=PARIS).times[0] == 1700000000


def test_times_of_day_run_on_past_midnight(read):
    table = read("time,tps\n11:59:59 PM,1\n12:00:01 AM,2\n")
    assert (np.diff(table.times).tolist(), table.dated) == ([2], False)


def test_a_mark_before_three_digits(read):
    assert read("row;a\n1;12,345\n2;13,500\n").values[:, 0] == pytest.approx([12.345, 13.5])
    assert read("row;a;b\n1;1.234;0,5\n").values[0].tolist() == [1234, 0.5]
    unsure = "row;a\n1;987\n2;1.250\n"
    with pytest.raises(InputError, match=r"line 3: 1\.250 could .* --decimal"):
        read(unsure)
    assert read(unsure, decimal="comma").values[1, 0] == 1250
    assert read(unsure, decimal="point").values[1, 0] == 1.25


def test_missing_values_are_never_zero(read):
    table = read("row,a,b\n1,,1\n2,NA,2\n3,#N/A,3\n4,inf,4\n5,null\n")
    assert np.isnan(table.values[:, 0]).all()
    assert np.isnan(table.values[:, 1]).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no table found"),
        (HEADER, "no table found"),
        ("1,2\n3,4\n", "no table found"),
        (CLEAN + "1700000002,4x,1\n", "line 4: '4x' in column '%memused' is not a number"),
        (CLEAN + "1700000002,4,5,1\n", "line 4: 4 cells"),
        (CLEAN + "soon,4,5\n", "line 4: 'soon' is not a time"),
        (CLEAN + ",4,5\n", "line 4: '' is not a time"),
        (CLEAN + "7,4,5\n", "line 4: '7' is not the same kind"),
        ("time,a\n1.70000E+09,1\n", "lost digits"),
        ("time,a\nNov 14 22:13:20,1\n", "no year"),
        ("time,a\n2023-11-14 22:13:20 EST,1\n", "--timezone"),
        ("time,a\n13/01/2024,1\n01/14/2024,1\n", "line 3"),
        ("row;a\n1;0,5\n2;1.25\n3;1.250\n", "line 4: 1.250 could"),
        ("row,file-nr,file.nr\n1,2,3\n", "name the same thing"),
        ("row,a\n1,5 ms\n2,7\n", "line 3: '7' in column 'a' is not in a unit like that of '5 ms'"),
        ("row,a\n1,5 ms\n2,7 MiB\n", "line 3: '7 MiB'"),
        ("time\n1700000000\n", "no column of numbers"),
        ("row,note\n1,fine\n", "no column of numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "gzip data is damaged"),
        (gzip.compress(b"x" * (17 << 20)), "longer than"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_refused_with_the_place_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"file0\.csv.*{cause}"):
        read(content)


def test_text_that_parts_no_series_is_just_left_out(read):
    assert read("row,host,a\n1,old,1\n2,old,2\n3,new,3\n4,new,4\n").names == ("a",)
    assert read("row,zone,id_text,a\n1,eu,p,1\n1,eu,q,2\n2,eu,r,3\n2,eu,s,4\n").names == ("a",)


def test_the_widest_host_that_a_fleet_takes_is_read(read):
    names = [f"veth{number}_rxpck/s" for number in range(MAX_FEATURES)]
    table = read(f"row,{','.join(names)}\n1{',2' * len(names)}\n")
    assert table.values.shape == (1, MAX_FEATURES)


def test_a_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 3)
    with pytest.raises(InputError, match="limit of 3 values"):
        read(CLEAN)


def test_a_pipe_reads_like_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(CLEAN,), daemon=True).start()
    assert load_features(Inputs([FeatureFile(pipe)])).values[:, 0].tolist() == [45.25, 46.5]


@given(st.floats(-1e12, 1e12), st.sampled_from([0, 1, 2, 3, 6]), st.sampled_from(["", ","]))
def test_a_number_reads_back_under_either_mark(value, decimals, grouping):
    text = f"{value:{grouping}.{decimals}f}"
    expected = float(text.replace(",", ""))
    assert parse_number(text, "point") == expected
    assert parse_number(text.translate(str.maketrans(".,", ",.")), "comma") == expected


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        [("%d/%m/%Y %T", "dmy"), ("%m-%d-%y %I:%M:%S %p", "mdy"), ("%y/%m/%d %T", "ymd")]
    ),
)
def test_a_date_reads_back(moment, form):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    times = parse_times("f", [moment.strftime(form[0])], [2], ReadOptions(date_order=form[1]))
    assert times.seconds[0] == moment.timestamp()


PIECES = [
    *',,;\t\n\n\n" .:-/#',
    "time",
    "a",
    "b",
    "1",
    "23",
    "2024",
    "1e999",
    "nan",
    "PM",
    "\u00b2",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("time,a\n" + "".join(pieces))
    with suppress(InputError):
        table = load_features(Inputs([FeatureFile(path)]))
        assert table.values.shape == (len(table.keys), len(table.names))
        assert np.isfinite(table.times).all()


@pytest.mark.parametrize(
    "names", ["0,1", "p50,99", "us,id", "10.0.0.1:tps,bond0:10_rxpck/s", "time/s,uptime"]
)
def test_names_that_look_like_something_else_are_features(read, names):
    assert read(f"time,{names}\n1,2,3\n2,4,5\n").names == tuple(names.split(","))


def test_newest_first_through_a_clock_change(read):
    clocks = ("03:00", "02:40", "02:20", "02:00", "02:40", "02:20", "02:00", "01:40")
    table = read("time,tps\n" + "".join(f"2023-10-29 {c},1\n" for c in clocks), timezone=PARIS)
    assert set(np.diff(table.times)) == {-1200}


def test_keys_follow_the_file_s_decimal_mark(read):
    assert read('row,a\n999,0.5\n"1,000",0.5\n').times.tolist() == [999, 1000]
    assert read("t;a\n0,125;5\n1,125;6\n").times.tolist() == [0.125, 1.125]


def test_vmstats_idle_time_is_not_taken_for_the_key(read):
    table = read("n,us,id\n1,5,90\n2,6,90\n3,7,80\n")
    assert (table.key_name, table.names) == ("n", ("us", "id"))
    assert read("us,id\n5,1\n5,2\n").key_name == "id"


@pytest.mark.parametrize("day", ["2024-03-15", "Mar 15 2024", "Fri Mar 15 2024"])
def test_a_row_with_only_its_time_is_kept(read, day):
    table = read(f"time,a,b\n{day} 10:00:01,1,2\n{day} 10:00:02,,\nMarked at noon\n")
    assert np.isnan(table.values).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["720 ms", "1.09 s", "0", "350 \u00b5s", "1.5 min"], [0.72, 1.09, 0, 350e-6, 90]),
        (["512 B", "3.5 MiB", "2 kB", "1GB"], [512, 3.5 * 2**20, 2000, 1e9]),
        (["8 kb/s", "1.5 KiB/s", "16Mbps"], [1000, 1536, 2e6]),
        (["950", "1.20 K", "2 Mil", "3.5K req/s", "12 req/s"], [950, 1200, 2e6, 3500, 12]),
        (["1,5\u00a0s", "1.250 ms"], [1.5, 1.25]),
    ],
)
def test_units_in_cells_become_seconds_bytes_and_plain_counts(read, cells, values):
    table = read("row;a\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))
    assert table.values[:, 0] == pytest.approx(values)


@pytest.mark.parametrize(
    "header",
    [
        "host,web,web,db\nmetric,p50,p95,p50\ntime,,,\n",
        "time,web,,db\n,p50,p95,p50\n",
        "Weekly export\n,web,,db\ntime,p50,p95,p50\n",
        "time,web,web,db\nUnnamed: 0_level_1,p50,p95,p50\n",
    ],
)
def test_a_header_of_several_rows_names_each_column(read, header):
    table = read(header + "1700000000,1,2,3\n1700000001,4,5,6\n")
    assert (table.key_name, table.names) == ("time", ("web_p50", "web_p95", "db_p50"))
    assert table.values.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("ending", ["", "Total,,1\n", "#end,,\n"])
def test_a_file_of_many_blocks_keeps_its_rows_and_line_numbers(read, ending):
    rows = [f'{1700000000 + row},"a\nb",{row}\n' for row in range(3000)]
    rows += [f"{1700000000 + row},c,{row}\n" for row in range(3000, 9000)]
    text = "time,note,a\n" + "".join(rows)
    assert read(text + ending).values[:, 0].tolist() == list(range(9000))
    with pytest.raises(InputError, match="line 12002: 'x'"):
        read(text + "1700009000,c,x\n")


CELLS = ["1", "2.5", "", "NA", "-", " 3 ", '"4"', "1e3", "nan", "inf", "5%", "Total", "#", "x", "a"]


@given(
    st.sampled_from(["time,a,b", "load,a,b", "a,time,b"]),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), max_size=4),
)
def test_pyarrow_and_the_csv_module_agree(tmp_path_factory, header, rows):
    path = tmp_path_factory.getbasetemp() / "both.csv"
    path.write_text("\n".join([header, "1,1,1", "2,2,2", *map(",".join, rows)]) + "\n")

    def outcome():
        try:
            table = load_features(Inputs([FeatureFile(path)]))
        except InputError as error:
            return str(error)
        return table.keys, table.names, str(table.values.tolist())

    with pytest.MonkeyPatch.context() as patch:
        fast = outcome()
        patch.setattr(CellReader, "_regular", lambda *_: None)
        assert outcome() == fast


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_over_the_limit_is_refused_before_it_is_parsed(read, monkeypatch, pack):
    monkeypatch.setattr(CellReader, "read", lambda *_: pytest.fail("it was parsed"))
    with pytest.raises(InputError, match="limit of 5,000,000 rows"):
        read(pack(b"row,a\n" + b"1,2\n" * 5_000_001))
