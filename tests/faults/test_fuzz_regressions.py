"""Faults that the full runs found, which the short ones would not come upon again."""

import time

import msgspec
import pytest
from kafka.net.manager import KafkaConnectionManager

from htl_agent.brokers.errors import BrokerError
from htl_agent.brokers.settings import KafkaSettings
from htl_agent.core.errors import InputError
from htl_agent.core.grid import Grid
from htl_agent.core.records import DamageRecord, wire_json
from htl_agent.sinks.kafka.connection import Connection
from htl_agent.sources.fleet.intake import Intake
from htl_trainer.datasets.load import FeatureFile, Inputs, load_features
from tests.faults.test_fuzz_tables import reader, reply, table
from tests.support.journals import flow
from tests.support.programs import free_port
from tests.trainer.datasets.test_exports import COUNTERS

NOW = 1_800_000_000


@pytest.mark.parametrize(
    "record",
    [
        msgspec.structs.replace(flow(NOW), losses=[1e308, 1e308]),
        msgspec.structs.replace(flow(NOW), losses=[1] * 100_000),
        flow(NOW, segments=1e-320),
        DamageRecord(NOW, 1, 1e308, 7500, ["192.0.2.1"]),
    ],
)
def test_a_record_with_impossible_counts_is_malformed(record):
    intake = Intake(Grid(), lambda _: True, None)
    intake.take(None, wire_json("1", "web1", msgspec.json.encode(record)), NOW, caught_up=True)
    assert intake.outcomes["malformed"] == 1


def test_a_time_with_a_long_run_of_digits_is_refused(tmp_path):
    path = tmp_path / "sar.csv"
    path.write_text(f"# hostname;interval;timestamp;proc/s\nweb;1;2023-11-14 22:{'9' * 30}:20;1\n")
    with pytest.raises(InputError, match=r"line 2: .* is not a time"):
        load_features(Inputs([FeatureFile(path)]))


SAR = b"Linux 6.1 (web) 11/14/23\n\n10:00:00 "
MEMORY = "node_memory_MemTotal_bytes", "node_memory_MemAvailable_bytes"
EXTREMES = {
    "labels averaged": table("time,cpu,latency", *["<t>,1,1e308"] * 2),
    "rows averaged": table("time,metric,value", *["<t>,a,1e308"] * 2, "<t>,latency,1"),
    "unit": table("time,cpu,latency", "<t>,1,1e308 s"),
    "counter": table("time,__name__,value", "<t>,a_total,-1e308", "<t>.5,a_total,1e308"),
    "memory": table(f"time,{','.join(MEMORY)}", "<t>,1e308,-1e308"),
    "memory's share": table(f"time,{','.join(MEMORY)}", "<t>,1e-320,5"),
    "disk": reply(("node_disk_io_time_weighted_seconds_total", 1e300, {"device": "sda"})),
    "tiny steps": b"time,node_forks_total\n0,1\n1e-320,2\n2e-320,3\n1e7,4\n",
    "sar's memory": SAR + b"kbavail kbmemused %memused\n10:00:01 3e38 3e38 1\n",
    "sar's total": SAR + b"DEV tps\n10:00:01 sda 3e38\n10:00:01 sdb 3e38\n",
}
REFUSED = {
    "long name": SAR + b"x" * 3000 + b"\n10:00:01 1x\n",
    "long key": table("time,cpu,latency", f"<n>.{'0' * 3000},1,1"),
    "line break": table("time,name,latency", '<t>,"a\nb",1', "<t>,c,1"),
    "many series": table("time,name,latency", *(f"<t>,{n}{'x' * 70},1" for n in range(30))),
    "before year 1": b'{"data":{"resultType":"matrix","result":[{"values":[[-9e10,"1"]]}]}}',
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_numbers_do_not_overflow(tmp_path, case):
    path, data = tmp_path / "file", EXTREMES[case]
    read = reader(path, labels=path if b"latency" in data else None)
    assert {read(data + b"\n" * count) for count in range(6)} == {"rows"}  # with each option


@pytest.mark.parametrize("case", REFUSED)
def test_an_error_is_one_short_line_whatever_it_quotes(tmp_path, case):
    path = tmp_path / "file"
    assert reader(path, features=COUNTERS, labels=path)(REFUSED[case]) == "error"


@pytest.mark.parametrize("hosts", ["a", "ab"])
def test_an_export_with_no_counter_is_refused(tmp_path, hosts):
    path = tmp_path / "file"
    path.write_bytes(table("time,utc,host,version", *(f"<t>,<iso>,{it},1" for it in hosts)))
    with pytest.raises(InputError, match="no column of numbers"):
        load_features(Inputs([FeatureFile(path)]))


def test_a_long_series_name_is_read_in_linear_time(tmp_path):
    data = table(f"time,node_a{{{'b' * 60_000}}},node_load1", "<t>,1,1")
    began = time.process_time()
    assert reader(tmp_path / "file")(data) == "rows"
    assert time.process_time() - began < 2


@pytest.mark.parametrize("is_woken", [False, True])
def test_a_login_cut_off_midway_is_an_ordinary_failure(monkeypatch, is_woken):
    async def outlasts_the_close(manager, _deadline):
        if is_woken:  # by the close, after which the library refuses to wait any more
            await manager._bootstrap_wakeup(600)
            manager._net.call_later(600, lambda: None)
        await manager._net.sleep(600)

    monkeypatch.setattr(KafkaConnectionManager, "_do_bootstrap", outlasts_the_close)
    with pytest.raises(BrokerError, match="cannot connect: no answer"):
        Connection(KafkaSettings(brokers=(f"127.0.0.1:{free_port()}",)), 0.2)
