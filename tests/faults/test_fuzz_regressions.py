"""Faults that the full runs found, which the short ones would not come upon again."""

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
from tests.support.journals import flow
from tests.support.programs import free_port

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
