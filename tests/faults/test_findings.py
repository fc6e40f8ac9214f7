"""Inputs that the fuzzer found, which its short runs would not come upon again."""

import msgspec
import pytest

from htl_agent.errors import InputError
from htl_agent.grid import Grid
from htl_agent.records import DamageRecord, wire_json
from htl_agent.sources.fleet.intake import Intake
from htl_trainer.datasets.load import FeatureFile, Inputs, load_features
from tests.support.journals import flow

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
