import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.rows import HostRow
from htl_agent.host.anomaly import UNUSUAL, AnomalyScorer
from htl_agent.host.pipeline import STATE_FILE, HostPipeline

NAMES = ("all_%usr", "%scpu", "runq-sz", "cswch/s", "all_rxpck/s", "kbavail", "cpu0_%usr")
USUAL = np.array([4, 1, 0.5, 2000, 300, 8e6, 4])
HOG = USUAL * [24, 70, 8, 3, 1, 1, 24]


class Host:
    def __init__(self):
        self.scorer, self.time, self._rng = AnomalyScorer(), 0, np.random.default_rng(0)

    def run(self, minutes, level=USUAL, in_trouble=False, names=NAMES):
        scores = []
        for _ in range(round(6 * minutes)):
            self.time += 10
            values = level * self._rng.lognormal(0, 0.15, len(names))
            self.scorer.update(names, values, self.time, in_trouble)
            scores.append(self.scorer.score)
        return scores


def test_it_is_useful_within_five_minutes_and_names_each_resource_once():
    host = Host()
    scores = host.run(5)
    assert scores[0] is None
    assert min(host.run(1, HOG)) > UNUSUAL > 2 * max(filter(None, scores))
    assert [it.counter for it in host.scorer.outliers()] == ["%scpu", "all_%usr"]


def test_an_incident_is_not_learned_but_a_lasting_change_is():
    host = Host()
    host.run(10)
    for _ in range(3):
        assert min(host.run(25, HOG)) > UNUSUAL
        host.run(1)
    assert min(host.run(120, HOG, in_trouble=True)) > UNUSUAL
    host.run(1)
    assert host.run(32, HOG)[-1] < UNUSUAL


def test_load_that_rises_and_falls_over_an_hour_is_usual():
    host = Host()
    waves = 1 + 2.5 * (1 - np.cos(np.linspace(0, 4 * np.pi, 360)))
    scores = [host.run(1 / 6, USUAL * [it, it, it, it, it, 1, it])[0] for it in waves]
    assert max(filter(None, scores)) < UNUSUAL


@given(st.floats(1.5, 1e6), st.floats(1, 1e6))
def test_worse_never_scores_lower(times, more):
    host = Host()
    host.run(5)
    scores = []
    for factor in times, times * more:
        host.scorer.update(NAMES, USUAL * factor, host.time, True)
        scores.append(host.scorer.score)
    assert scores[0] <= scores[1]


def test_counters_may_come_and_go():
    host = Host()
    host.run(5)
    assert min(host.run(1, np.append(HOG[1:], 1e9), names=(*NAMES[1:], "new/s"))) > 2
    assert host.scorer.outliers()[0].counter == "%scpu"


def score_after(tmp_path, seconds, level):
    pipeline = HostPipeline(tmp_path)
    for second in range(seconds):
        pipeline.poll(HostRow(second, NAMES, level), second, [])
    pipeline.close(timeout=60)
    return pipeline.status.anomaly_score


def test_it_survives_a_restart(tmp_path):
    assert score_after(tmp_path, 300, USUAL) == pytest.approx(0, abs=1e-6)
    assert score_after(tmp_path, 10, HOG) > UNUSUAL


@pytest.mark.parametrize("text", ["", '{"format":1,"names":["a"],"blocks":"AA=="}', '{"format":2}'])
def test_a_damaged_file_is_replaced_and_a_newer_one_is_left(tmp_path, text):
    (tmp_path / STATE_FILE).write_text(text)
    assert score_after(tmp_path, 300, USUAL) is not None
    assert ((tmp_path / STATE_FILE).read_text() == text) == ("2" in text)
