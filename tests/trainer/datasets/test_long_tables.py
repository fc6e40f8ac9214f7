"""Tables with a row for each metric, endpoint, host or request."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.errors import InputError
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset, load_features

T0 = 1_700_000_000
COUNTERS = "time,cpu\n" + "".join(f"{T0 + at},{at}\n" for at in range(4))


def long(header, *rows, times=4):
    """The same rows at each time."""
    lines = (row.format(t=T0 + at, ms=1000 * (T0 + at)) for at in range(times) for row in rows)
    return "\n".join([header, *lines]) + "\n"


def first_row(table):
    return dict(zip(table.names, table.values[0].tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (long("time,host,a", "{t},x:9100,1", "{t},y:9100,2"), {"x:a": 1, "y:a": 2}),
        (long("time,host,a", "{t}.1,x,1", "{t}.3,y,2"), {"x:a": 1, "y:a": 2}),
        (long("time,nic,rx", "{t},lo,1", "{t},eth0,2"), {"lo_rx": 1, "eth0_rx": 2}),
        (long("time,shelf,a", "{t},top,1", "{t},low,2"), {"top_a": 1, "low_a": 2}),
        (long("time,cpu,%usr", "{t},0,10", "{t},1,{t}"), {"cpu0_%usr": 10, "cpu1_%usr": T0}),
        (long("CPU,time,%usr", "all,{t},3", "0,{t},1"), {"all_%usr": 3, "cpu0_%usr": 1}),
        (long("time,metric,value", "{t}.1,a,1", "{t}.2,b,2"), {"a": 1, "b": 2}),
        (long("Series;Time;Value", "max;{t};1,5", "Total;{t};2"), {"max": 1.5, "Total": 2}),
        (
            long(
                "time,host,metric,dev,value",
                "{t},x,a,,1",
                "{t},x,b,p,2",
                "{t},x,b,q,3",
                "{t},y,a,,4",
            ),
            {"x:a": 1, "x:b{dev=p}": 2, "x:b{dev=q}": 3, "y:a": 4},
        ),
    ],
    ids=range(9),
)
def test_features_get_a_column_for_each_series(read, text, expected):
    table = read(text)
    assert (first_row(table), len(table.times)) == (expected, 4)


@given(st.permutations([(at, host, name) for at in range(3) for host in "xy" for name in "ab"]))
def test_the_order_of_a_long_table_s_rows_does_not_matter(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "long.csv"
    lines = [f"{T0 + at},{host},{name},{at + ord(host) * ord(name)}\n" for at, host, name in rows]
    path.write_text("time,host,metric,value\n" + "".join(lines))
    table = load_features(Inputs([FeatureFile(path)]))
    assert sorted(table.names) == ["x:a", "x:b", "y:a", "y:b"]
    for name, column in zip(table.names, table.values.T, strict=True):
        assert column.tolist() == [at + ord(name[0]) * ord(name[2]) for at in range(3)]


@pytest.mark.parametrize(
    ("column", "levels"), [("endpoint", ("/a", "/b")), ("quantile", (0.5, 0.99)), ("zz", "pq")]
)
def test_labels_of_several_series_are_refused_until_one_is_picked(load, column, levels):
    text = long(f"time,{column},ms", f"{{t}},{levels[0]},10", f"{{t}},{levels[1]},30")
    with pytest.raises(InputError, match=rf"each {column} \({levels[0]}, {levels[1]}\).*--where"):
        load(COUNTERS, text, "ms")
    assert load(COUNTERS, text, "ms", where=[f"{column}={levels[1]}"]).labels.tolist() == [30] * 4
    pooled = load(COUNTERS, text, "ms", where=[f"{column}=*"])
    assert pooled.labels.tolist() == [20] * 4
    assert any("pooled" in note for note in pooled.notes)


def test_the_aggregate_is_the_label_and_its_parts_are_no_features(load):
    text = long("name,time,rps,ms", "/a,{t},1,10", "/b,{t},2,30", "Total,{t},3,25")
    dataset = load(text, text, "ms")
    assert dataset.labels.tolist() == [25] * 4
    assert dataset.names == ("/a_rps", "/b_rps", "all_rps")


def test_a_log_of_requests_is_split_by_endpoint_and_not_by_client(load):
    random = np.random.default_rng(0)
    times = T0 + np.sort(random.uniform(0, 3, 200))

    def log(column, levels):
        rows = (f"{time:.6f},{random.choice(levels)},5\n" for time in times)
        return f"time,{column},ms\n" + "".join(rows)

    with pytest.raises(InputError, match="each path"):
        load(COUNTERS, log("path", ["/a"] * 9 + ["/b"]), "ms")
    assert load(COUNTERS, log("client", ["p", "q"]), "ms").labels.tolist() == [5] * 4


def test_a_column_that_annotates_one_series_splits_nothing(load):
    text = "time,label,ms\n" + "".join(f"{T0 + at},{'ab'[at // 3 % 2]},{at}\n" for at in range(30))
    assert load(COUNTERS, text, "ms").labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("where", "cause"),
    [("nope=1", "no table has a column 'nope'"), ("name=/c", "no row has name=/c; it has /a")],
)
def test_a_filter_that_matches_nothing_is_refused(load, where, cause):
    with pytest.raises(InputError, match=cause):
        load(COUNTERS, long("time,name,ms", "{t},/a,1"), "ms", where=[where])


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("status", "200", "503"),
        ("status-code", "302", "0"),
        ("status", "OK", "KO"),
        ("success", "TRUE", "FALSE"),
        ("error", "", "connection refused"),
    ],
)
def test_a_failed_request_is_no_label(load, column, good, bad):
    dataset = load(COUNTERS, long(f"time,{column},ms", f"{{t}},{good},10", f"{{t}},{bad},1"), "ms")
    assert dataset.labels.tolist() == [10] * 4
    assert any("4 of 8 rows left out: failed requests" in note for note in dataset.notes)


@pytest.mark.parametrize("column", ["status", "error"])
def test_an_exit_status_of_zero_and_a_count_of_errors_are_no_failures(load, column):
    assert load(COUNTERS, long(f"time,{column},ms", "{t},0,10"), "ms").labelled.all()


def test_two_columns_called_value_are_two_things(load, tmp_path):
    labels = long("time,value", "{t},9")
    assert load(COUNTERS.replace("cpu", "value"), labels, "value").names == ("value",)
    with pytest.raises(InputError, match="no feature is left"):
        load(labels + "\n", labels, "value")
    for name, value in (("cpu.csv", 1), ("memory.csv", 2)):
        (tmp_path / name).write_text(long("time,value", f"{{t}},{value}"))
    files = [FeatureFile(tmp_path / name) for name in ("cpu.csv", "memory.csv")]
    assert first_row(load_features(Inputs(files))) == {"cpu": 1, "memory": 2}


def test_each_metric_of_a_long_table_has_its_own_unit(load):
    text = long("Time,Metric,Value", "{t},memory,2 KiB", "{t},p95,720 ms", "{t},cpu,40%")
    dataset = load(text, text, "p95", "ms")
    assert (first_row(dataset), dataset.labels[0]) == ({"memory": 2048, "cpu": 40}, 720)


K6 = [
    ("vus", 5, {}),
    *(("http_reqs", 1, {"name": name, "status": "200"}) for name in ("/a", "/a", "/b")),
    ("http_req_waiting", 9, {"name": "/a", "status": "200", "expected_response": "true"}),
    ("http_req_duration", 10, {"name": "/a", "status": "200", "expected_response": "true"}),
    ("http_req_duration", 20, {"name": "/a", "status": "404", "expected_response": "true"}),
    ("http_req_duration", 6e4, {"name": "/a", "status": "0", "expected_response": "false"}),
    ("http_req_duration", 500, {"name": "/b", "status": "200", "expected_response": "true"}),
]


def k6_csv():
    tags = ("error", "expected_response", "name", "status")
    rows = (f"{m},{{t}},{v:f},{','.join(own.get(tag, '') for tag in tags)}" for m, v, own in K6)
    return long(f"metric_name,timestamp,metric_value,{','.join(tags)}", *rows)


def k6_json():
    lines = [{"type": "Metric", "data": {"type": "gauge", "thresholds": []}, "metric": "vus"}]
    for second in range(20, 24):
        time = f"2023-11-15T00:13:{second}.125742514+02:00"
        lines += [
            {"metric": name, "type": "Point", "data": {"time": time, "value": v, "tags": t or None}}
            for name, v, t in K6
        ]
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    "text",
    [k6_csv(), k6_csv().replace("metric_", "Metric "), k6_json()],
    ids=["csv", "retyped", "json"],
)
def test_k6(load, text):
    with pytest.raises(InputError, match=r"each name \(/a, /b\)"):
        load(COUNTERS, text, "http_req_duration")
    dataset = load(text, text, "http_req_duration", where=["name=/a"])
    assert (dataset.labels.tolist(), dataset.unit) == ([15] * 4, "ms")
    assert first_row(dataset) == {"vus": 5, "http_reqs": 2}


def test_jmeter(load):
    text = long(
        "timeStamp,elapsed,label,responseCode,responseMessage,threadName,success,allThreads,Latency",
        "{ms},10,Home,200,OK,Group 1-1,true,2,9",
        "{ms},30,Home,200,OK,Group 1-2,true,2,29",
        "{ms},1,Home,200,OK,Group 1-2,false,2,1",
        '{ms},2,Home,Non HTTP response code: java.net.ConnectException,"a,\nb",Group 1-1,false,2,0',
        "{ms},900,Search,200,OK,Group 1-1,true,2,800",
    )
    with pytest.raises(InputError, match=r"each label \(Home, Search\)"):
        load(COUNTERS, text, "elapsed")
    dataset = load(text, text, "elapsed", where=["label=Home"])
    assert (dataset.labels.tolist(), dataset.unit) == ([20] * 4, "ms")
    assert first_row(dataset) == {"requests/s": 4, "allThreads": 2}


def test_locust(load):
    header = "Timestamp,User Count,Type,Name,Requests/s,Failures/s,50%,95%,Total Max Response Time"
    rows = ["0.0,0.0,0,0", "9.0,0.0,5,7", "9.0,8.0,1,2", "9.0,0.1,5,8"]
    text = header + "\n"
    for at, row in enumerate(rows):
        text += f"{T0 + at},3,GET,/a,1.0,0.0,N/A,4,9\n{T0 + at},3,,Aggregated,{row},9\n"
    dataset = load(text, text, "95%")
    assert np.array_equal(dataset.labels, [np.nan, 7, np.nan, 8], equal_nan=True)
    assert dataset.names == ("User Count", "Requests/s")
    assert load(COUNTERS, text, "95%", where=["Name=/a"]).labels.tolist() == [4] * 4
    with pytest.raises(InputError, match="whole test so far"):
        load(COUNTERS, text, "Total Max Response Time")


def influx_table(result, kind, tags, *rows):
    lines = [f"#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,{kind},string,string,string"]
    lines += [f"#default,{result},,,,,,,", f",result,table,_start,_time,_value,{tags}"]
    lines += [
        f",,{number},2023-11-14T00:00:00Z,2023-11-14T22:13:{second}Z,{row}"
        for number, row in enumerate(rows)
        for second in range(20, 24)
    ]
    return "\r\n".join(["#group,false,false,true,false,false,true,true,true", *lines, "", ""])


def test_influx_tables_may_each_have_their_own_header(load):
    text = (
        influx_table("mean", "double", "_field,_measurement,cpu", "1,busy,cpu,c0", "2,busy,cpu,c1")
        + influx_table("mean", "string", "_field,_measurement", "2 days,uptime_format,system")
        + influx_table("mean", "long", "_field,_measurement", "7,p95,web")
        + influx_table("max", "long", "_field,_measurement", "9,p95,web")
    )
    with pytest.raises(InputError, match=r"each result \(max, mean\)"):
        load(text, text, "p95")
    dataset = load(text, text, "p95", where=["result=mean"])
    assert first_row(dataset) == {"busy{cpu=c0}": 1, "busy{cpu=c1}": 2}
    assert dataset.labels.tolist() == [7] * 4


def test_one_host_of_a_long_table_is_picked_by_its_name(save):
    path = save(long("time,host,a,ms", "{t},x,1,5", "{t},y,2,5"))
    labels = save(long("time,ms", "{t},5"))
    assert first_row(load_dataset(Inputs([FeatureFile(path, "y")]), labels, "ms")) == {"y:a": 2}
