"""A user's file gives rows or a clear error, and so does a time that is typed as an option."""

import json
import os
from math import isfinite
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from htl_agent.core.errors import InputError
from htl_agent.core.times import local_time, parse_span, parse_time
from htl_agent.core.units import conversion
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset, load_features
from htl_trainer.datasets.table import ReadOptions
from htl_trainer.datasets.units import parse_duration
from tests.faults.fuzzer import fuzz
from tests.faults.harness import scaled
from tests.faults.test_fuzz import NOW, clear_error
from tests.trainer.datasets.test_exports import COUNTERS, EXPORTS
from tests.trainer.datasets.test_sar_forms import report

pytestmark = pytest.mark.timeout(scaled(420, 7200))
START = 1_700_000_000
TARGETS = ("http_req_duration", "95%", "elapsed", "p95", "response-time")


def table(header, *rows):
    """Four seconds of `rows`, in which <t> is the epoch, <iso> the date and <n> a count."""
    lines = [header] if header else []
    for n in range(4):
        text = "\n".join(rows).replace("<t>", str(START + n)).replace("<n>", str(n + 1))
        lines.append(text.replace("<iso>", f"2023-11-14T22:13:2{n}Z"))
    return "\n".join([*lines, ""]).encode()


def reply(*series):
    """Prometheus's, with each series as its name, its rise at each step and its labels."""
    result = [
        {
            "metric": {"__name__": name, "instance": "web:9100", **labels},
            "values": [[START + 15 * n, str(step * n + 5)] for n in range(4)],
        }
        for name, step, labels in series
    ]
    return json.dumps({"data": {"resultType": "matrix", "result": result}}).encode()


def export(name):
    return b"".join((EXPORTS / name).read_bytes().splitlines(keepends=True)[:13])


def reader(path, *, features=None, labels=None):
    """Reads an input as `predict` does, or with `labels` as `train` does."""

    def parse(data):
        path.write_bytes(data)
        # The input's length picks the options, so that a saved input fails again.
        options = ReadOptions(ZoneInfo("Europe/Lisbon")) if len(data) % 2 else ReadOptions()
        inputs = Inputs([FeatureFile(features or path)], options, window=len(data) % 3 or None)
        target = next((it for it in TARGETS if it.encode() in data), "latency")
        try:
            if labels:
                rows = load_dataset(inputs, labels, target, None if len(data) % 5 else "ms")
                assert not np.isinf(rows.labels).any()
            else:
                rows = load_features(inputs)
        except InputError as error:
            assert len(str(error).splitlines()) == 1
            return clear_error(error, path)
        assert rows.values.shape == (len(rows.times), len(rows.names))
        assert rows.values.size
        assert np.isfinite(rows.times).all()
        assert not np.isinf(rows.values).any()
        return "rows"

    return parse


def test_tables(tmp_path):
    """One file holds the features and the labels."""
    seeds = [
        *map(export, ("grafana-units.csv", "no-time-column.csv")),
        table("service,,web,db\nmetric,latency,calls,calls\nunix_timestamp,,,", "<t>.0,6,<n>,2"),
        table("time,cpu,disk,latency", "<t>,4<n>.5,NA,<n>e-1") + b"time,disk,cpu,latency\n",
        table("Title\n\nDate;Time;cpu;latency\n;;%;ms", "14.11.2023;22:13:2<n>;1.234,<n>;4,97")
        + b"Total;;9;9\n",
        table("# note\nwhen\tnet\tlatency", "11/14/23 10:13:2<n> PM UTC+1\t8 Mb/s\t<n> ms"),
        table("time|rate|latency", '14 Nov 2023 22:13:2<n>|"1,23<n>.5"|<n>'),
        table("time cpu latency", "22:13:2<n>  <n>%  7"),
        table("date,cpu,latency", "45244.9259<n>,<n>,7"),
        table("step,cpu,latency", "<n>,5,7"),
        table("ts,cpu,busy,latency", "<t>000,all,<n>,7", "<t>000,0,2,7", "<t>000,1,3,7"),
        table("time,host,cpu,latency", "<iso>,web:1,<n>,7", "<iso>,all,2,<n>"),
        table("time,metric,value", "<t>,latency,<n> ms", "<t>,memory,2 GiB", "<t>,load,1.2K"),
        table("", '{"time":<t>,"tags":{"host":"a"},"cpu":{"usr":<n>.5},"latency":7}'),
    ]
    path = tmp_path / "table.csv"
    fuzz("tables", reader(path, labels=path), seeds, tmp_path, inputs=120)


def test_labels_and_load_tests(tmp_path):
    point = '{"type":"Point","metric":"%s","data":{"time":"<iso>","value":<n>,"tags":%s}}'
    tags = '{"name":"/a","status":"200","expected_response":"true"}'
    seeds = [
        *map(export, ("labels.csv", "influx-latency.csv", "k6.csv", "locust-history.csv")),
        table("time,latency,error", "2023-11-14 22:13:2<n>,<n>.5,", "2023-11-14 22:13:2<n>,-1,x"),
        table(
            '{"type":"Metric","metric":"vus","data":{"type":"gauge"}}',
            *(point % (metric, tags) for metric in ("http_req_duration", "http_reqs", "vus")),
        ),
        table(
            "Timestamp,User Count,Type,Name,Requests/s,Failures/s,95%,Total Request Count",
            "<t>,10,GET,/a,50.0,9.0,N/A,<n>",
            "<t>,10,,Aggregated,50.0,0.<n>,100,<n>",
        ),
        table(
            "timeStamp,elapsed,label,responseCode,success,allThreads,Latency",
            "<t>100,1<n>,home,200,true,4,9",
            "<t>300,900,home,503,false,4,0",
        ),
        table("time,utc,host,service,value,unit,incident", "<t>,<iso>,web,latency,<n>,ms,"),
    ]
    path = tmp_path / "labels.csv"
    as_features, as_labels = reader(path), reader(path, features=COUNTERS, labels=path)

    def parse(data):
        as_features(data)  # a load test gives its load
        return as_labels(data)

    fuzz("load-tests", parse, seeds, tmp_path, inputs=50)


def test_load_tests_without_a_clock(tmp_path):
    path = tmp_path / "hey.csv"
    fuzz("hey", reader(path, labels=path), [export("hey.csv")], tmp_path, inputs=30)


def test_monitoring_exports(tmp_path):
    def sample(second):
        return {
            "timestamp": {"date": "2023-11-14", "time": f"22:13:2{second}", "utc": 1},
            "cpu-load": [{"cpu": "all", "usr": 30.25}, {"cpu": "0", "usr": 1.5}],
            "io": {"tps": 4.0, "io-reads": {"rtps": 1.0}},
            "memory": {"avail": 6000, "memused": 2000, "memused-percent": 20.0},
            "disk": [{"disk-device": it, "tps": 4.0, "await": 0.5} for it in ("sda", "sdb")],
            "network": {"net-dev": [{"iface": it, "rxkB": 3.0} for it in ("eth0", "eth1")]},
        }

    hosts = [{"nodename": "web", "statistics": [sample(1), {}, sample(2)]}]
    cpu = [("node_cpu_seconds_total", 7, {"cpu": "0", "mode": it}) for it in ("user", "idle")]
    disk = ("reads_completed", "writes_completed", "read_bytes", "written_bytes", "io_time_seconds")
    seeds = [
        *map(export, ("sar-text.txt", "influx-cpu.csv")),
        report("11/14/2023", ["11:40:00 PM", "11:50:00 PM", "12:00:00 AM"]).encode(),
        report("2023年11月14日", ["23時40分00秒", "23時50分00秒"], "平均値:", ",").encode(),
        json.dumps({"sysstat": {"hosts": hosts}}, indent=0).encode(),
        reply(("requests_total", 9, {}), ("requests_total", 2, {"instance": "db:9100"})),
        reply(*cpu, *((f"node_memory_Mem{it}_bytes", 0, {}) for it in ("Total", "Available"))),
        reply(*((f"node_disk_{it}_total", 3, {"device": "sda"}) for it in disk)),
        table(
            "#datatype,string,long,dateTime:RFC3339,double,string,string\n#default,_result,,,,,\n"
            ",result,table,_time,_value,_field,host",
            ",,0,<iso>,<n>.5,cpu,web",
            ",,1,<iso>,7,mem,web",
        ),
        table(
            'Time,"node_load1{instance=""a:1""}","node_forks_total{instance=""b:1""}",up',
            "<t>000,0.<n>,<n>00,1",
        ),
    ]
    fuzz("exports", reader(tmp_path / "export.txt"), seeds, tmp_path, inputs=200)


def test_typed_times(tmp_path):
    """An input is --since, then --until on a second line. Each is tried as a duration too."""

    def parse(data):
        since, _, until = os.fsdecode(data).partition("\n")
        for text in since, until:
            assert 0 <= (parse_duration(text) or 0) < np.inf
            assert isfinite(conversion(text.lstrip("0123456789"), "ms") or 0)
        try:
            start, end = parse_span(since, until or None, NOW)
        except InputError as error:
            assert len(str(error).splitlines()) == 1
            return clear_error(error, "")
        assert start == parse_time(since, NOW), "--at means the same"
        assert end is None or start <= end
        assert local_time(start)
        return "rows"

    seeds = [
        *(
            "1h30m\nnow",
            "2 days ago\nnow-1.5h",
            "90s",
            "5min",
            "1w\n03:12",
            "yesterday 3:12\ntoday",
        ),
        *("03:12:05 UTC\n04:00z", "1700000000.5\n@1700000900000", "1.7e9", "20270101\n2027/01/31"),
        *("2027-01-31 3:12\n2027-02-01T03:12:00.5+01:00", "2027-W04-7\n2027-02-28 GMT"),
    ]
    fuzz("times", parse, [it.encode() for it in seeds], tmp_path, inputs=5000)
