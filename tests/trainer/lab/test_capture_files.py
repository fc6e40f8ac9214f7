import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from htl_agent.core.errors import InputError
from htl_agent.core.tcp_stats import Stat
from htl_trainer.datasets.captures import FORMAT, read_captures, stat_columns
from htl_trainer.lab.suites import SUITES

CAPTURES = Path(__file__).parents[3] / "data/captures"
LINE = {"format": FORMAT, "label": "loss", "mbit": 10, "rtt_ms": 5, "sender": {"segs_out": [1, 2]}}


@cache
def bundled(name):
    return read_captures(CAPTURES / f"train/{name}.jsonl.gz")


def read(folder, **changes):
    path = folder / "mine.jsonl"
    path.write_text("\n" + json.dumps(LINE | changes) + "\n")
    return read_captures(path)[0]


@given(arrays(float, (3, len(Stat)), elements=st.integers(0, 2**53) | st.just(np.nan)))
def test_statistics_survive_storage(tmp_path_factory, stats):
    capture = read(tmp_path_factory.mktemp("captures"), sender=stat_columns(stats))
    np.testing.assert_array_equal(capture.stats, stats)


def test_columns_are_matched_by_name(tmp_path):
    stats = read(tmp_path, sender={"later": [9], "retrans": [3], "segs_out": [7]}).stats
    assert (stats[0, Stat.retrans], stats[0, Stat.segs_out]) == (3, 7)
    assert np.isnan(stats[0, Stat.dsack_dups])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": FORMAT + 1, "label": 7}, "newer"),
        ({"label": "slow"}, "label"),
        ({"sender": {}}, "sender_ss"),
        ({"sender": {"segs_out": []}}, "no snapshot"),
        ({"sender": {"rtt": [1]}}, "segs_out"),
        ({"sender": {"segs_out": [1, 2], "rtt": [1]}}, "`rtt` has 1 values"),
        ({"receiver_host": {"TcpInSegs": [1]}}, "TcpInSegs"),
        ({"switch_s": 2}, "after second 2"),
        ({"sender": {}, "sender_ss": ["nothing"]}, "snapshot 1"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"mine.jsonl: line 2.*{cause}"):
        read(tmp_path, **changes)


def test_ss_text_is_read_with_the_receivers_totals():
    capture = read_captures(CAPTURES / "test/change.jsonl.gz")[0]
    assert capture.stats.shape == (40, len(Stat))
    assert (capture.switch_s, capture.queue_ms) == (30, capture.rtt_ms)
    segments = capture.receiver_host["TcpInSegs"]
    assert np.isnan(segments[:-1]).all()
    assert segments[-1] > 0


def test_the_bundled_labels_agree_with_the_counters():
    captures = bundled("production")
    for capture in captures:
        damaged = capture.receiver_host["TcpInCsumErrors"][-1] > 0
        if "corrupt" not in (capture.label, capture.before):
            assert not damaged, capture.id
        elif capture.label == "corrupt" and capture.effective:
            assert damaged, capture.id
    # With no fault and no overflow, nothing is lost: whatever is resent arrives twice.
    calm = [c for c in captures if c.label == "normal" and not c.before and not c.queue_drops]
    resent = [c.stats[-1, Stat.retrans] - c.stats[-1, Stat.dsack_dups] for c in calm]
    assert np.mean(np.array(resent) <= 2) > 0.97


@pytest.mark.parametrize(
    ("suite", "name"), [("production", "production"), ("grid", "paper-grid"), ("veth", "veth")]
)
def test_the_bundled_captures_are_what_seed_one_draws(suite, name):
    subjects = {c.id: c for c in bundled(name) if not c.sibling}
    assert len(subjects) == SUITES[suite].transfers
    for index in range(len(subjects)):
        drawn = SUITES[suite].draw(1, index)
        capture, fault = subjects[drawn.id], drawn.fault
        assert (capture.label, capture.before) == (fault.label, fault.before)
        assert capture.network == (drawn.mbit, drawn.rtt_ms)
        assert (capture.app, len(capture.stats)) == (drawn.flows[0].app, drawn.seconds)
