from collections import Counter

import msgspec
import pytest

from htl_trainer.lab.conditions import backward_netem, forward_netem, queue_bytes
from htl_trainer.lab.scenario import Scenario
from htl_trainer.lab.suites import SUITES


def drawn(name, seed=1):
    return [SUITES[name].draw(seed, index) for index in range(SUITES[name].transfers)]


@pytest.fixture(scope="module")
def production():
    return drawn("production")


@pytest.mark.parametrize("name", SUITES)
def test_a_seed_fixes_the_scenarios_and_they_reach_a_worker_unchanged(name):
    scenarios = drawn(name)
    assert scenarios == drawn(name)
    assert [s.queue_ms for s in scenarios] != [s.queue_ms for s in drawn(name, seed=2)]
    assert len({s.id for s in scenarios}) == len(scenarios)
    assert msgspec.json.decode(msgspec.json.encode(scenarios), type=list[Scenario]) == scenarios


def test_the_grid_is_the_papers_with_balanced_classes():
    grid = drawn("grid")
    assert len({(s.fault.kind, s.fault.severity) for s in grid}) == 16
    cells = Counter((s.mbit, s.rtt_ms, s.flows[0].cca, s.fault.label) for s in grid)
    assert len(cells) == 9 * 3 * 6
    assert set(cells.values()) == {3}


def test_the_grids_three_jitters_differ():
    amplitudes = {
        forward_netem(s, faulty=True).jitter_us + backward_netem(s, faulty=True).jitter_us
        for s in drawn("grid")
        if s.fault.kind == "jitter" and s.rtt_ms == 100
    }
    assert amplitudes == {30_000, 50_000, 60_000}


def test_production_is_half_healthy_and_has_every_style(production):
    assert 0.45 < sum(s.fault.label == "normal" for s in production) / len(production) < 0.56
    assert 0.12 < sum(s.fault.switch_s > 0 for s in production) / len(production) < 0.18
    assert {s.fault.style for s in production} == {"plain", "burst", "in-order", "two-path"}
    assert min(s.rtt_ms for s in production) < 0.11 < 290 < max(s.rtt_ms for s in production)
    assert all(s.seconds - s.fault.switch_s >= 10 for s in production)


@pytest.mark.parametrize(
    "trait",
    [
        lambda s: s.offloads,
        lambda s: s.mbit > 60,
        lambda s: len(s.flows) > 1,
        lambda s: s.flows[0].app == "bulk",
        lambda s: s.flows[0].cca == "bbr",
    ],
)
def test_the_network_does_not_give_the_label_away(production, trait):
    def share(healthy):
        group = [s for s in production if (s.fault.label == "normal") == healthy]
        return sum(map(trait, group)) / len(group)

    assert share(healthy=True) == pytest.approx(share(healthy=False), abs=0.06)


def test_a_healthy_path_only_delays_and_keeps_order(production):
    for scenario in production:
        for netem in forward_netem(scenario, faulty=False), backward_netem(scenario, faulty=False):
            assert not any((netem.loss, netem.duplicate, netem.reorder, netem.corrupt))
            assert netem.in_order or not netem.jitter_us
            assert netem.jitter_us <= max(scenario.rtt_ms * 30 + 81, 0)


def test_loss_hits_the_directions_that_its_style_names():
    lossy = [s for s in drawn("heavy") if s.fault.kind == "loss" and s.fault.style != "policer"]
    assert 45 < max(s.fault.severity for s in lossy) <= 50
    for scenario in lossy:
        backwards = scenario.fault.both_ways or scenario.fault.style == "acks"
        assert backward_netem(scenario, faulty=True).loss == backwards * scenario.fault.severity
        assert not backward_netem(scenario, faulty=False).loss


def test_jitter_never_asks_for_a_negative_delay(production):
    for scenario in production:
        if scenario.fault.kind == "jitter":
            netem = forward_netem(scenario, faulty=True)
            assert 0 < netem.jitter_us <= netem.delay_us


def test_a_queue_holds_the_largest_packet_that_its_bucket_passes(production):
    for scenario in production:
        largest = min(scenario.burst_kb << 10, 1 << 16) if scenario.offloads else scenario.mtu
        assert queue_bytes(scenario) >= largest
