from dataclasses import replace

import numpy as np
import pytest

from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency import source_unit as module
from htl_trainer.latency.source_unit import is_on_their_level, source_unit
from tests.support.linear_model import linear_model

LABELS = np.array([4.0, 5.0, 9.0])
READS = Dataset(("tps",), np.ones((3, 1), np.float32), np.arange(3.0), LABELS, "read")


def source(unit="ms", target="read"):
    return linear_model({"tps": 1}, unit=unit, target=target)


def test_a_unit_is_kept_only_for_the_same_target_and_where_sources_agree():
    assert source_unit([source(), source("fps", "frames")], "Read") == "ms"
    assert source_unit([source()], "write") is None
    assert source_unit([source(), source("s")], "read") is None
    assert source_unit([], "read") is None


@pytest.mark.parametrize(("factor", "kept"), [(0.2, True), (5, True), (1e-3, False), (60, False)])
def test_labels_of_another_size_may_be_in_another_unit(monkeypatch, factor, kept):
    monkeypatch.setattr(module.Memory, "of", lambda _: READS)
    labels = LABELS * [factor, np.nan, factor]
    assert is_on_their_level([source()], replace(READS, labels=labels)) is kept
