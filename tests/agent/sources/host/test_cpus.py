import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.sources.host.cpu import percentages, ticks_spent

STATES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal", "guest", "gnice")


def ticks(**steps):
    return [50_000 + steps.get(state, 0) for state in STATES]


def step(host, old, new):
    return host.step("stat", host.stat(old), host.stat(new))


@pytest.mark.parametrize("state", ["idle", "iowait", "steal"])
def test_a_small_step_back_is_no_time(host, state):
    features = step(host, {0: ticks()}, {0: ticks(user=75, system=25, **{state: -3})})
    assert (features["cpu0_%usr"], features["cpu0_%sys"], features[f"cpu0_%{state}"]) == (75, 25, 0)


def test_guest_time_is_counted_once(host):
    features = step(host, {0: ticks()}, {0: ticks(user=50, guest=30, nice=10, gnice=4, idle=40)})
    shares = [features[f"all_%{column}"] for column in ("usr", "guest", "nice", "gnice", "idle")]
    assert shares == [20, 30, 6, 4, 40]


def test_a_cpu_without_ticks_is_idle(host):
    features = step(host, {0: ticks()}, {0: ticks()})
    assert features["cpu0_%idle"] == features["all_%idle"] == 100


def test_cpus_keep_their_numbers_and_return_with_a_new_baseline(host):
    def poll(cpus, second):
        return host.poll(
            {"stat": host.stat({n: ticks(user=second, idle=3 * second) for n in cpus})}
        )

    poll([0, 1, 2], 10)
    gone = poll([0, 2], 20)
    assert "cpu1_%usr" not in gone.names
    assert gone.present()["cpu2_%usr"] == gone.present()["all_%usr"] == 25
    back = poll([0, 1, 2], 30)
    assert "cpu1_%usr" in back.names and "cpu1_%usr" not in back.present()
    assert back.present()["all_%usr"] == 25
    assert poll([0, 1, 2], 40).present()["cpu1_%usr"] == 25


def test_totals_that_fall_after_a_suspend_cost_one_sample(host):
    dropped = step(host, {0: ticks()}, {0: ticks(user=40, idle=-30_000)})
    assert not {"all_%usr", "cpu0_%usr", "all_%idle"} & dropped.keys()
    after = host.poll({"stat": host.stat({0: ticks(user=50, idle=-29_910)})})
    assert after.present()["all_%usr"] == 10


@given(*[st.lists(st.integers(0, 2**64 - 1), min_size=10, max_size=10).map(sorted)] * 2)
def test_shares_are_missing_or_make_a_hundred(old, new):
    spent = ticks_spent(old, new)
    shares = percentages(spent)
    if spent is None:
        assert all(share != share for share in shares)
    else:
        assert all(0 <= share <= 100 for share in shares)
        assert sum(shares) == pytest.approx(100)


def test_a_returning_cpu_makes_no_spike_of_interrupts(host):
    old, new = host.interrupts({0: 100}), host.interrupts({0: 150, 3: 9_000_000})
    features = host.step("interrupts", old, new)
    assert features["cpu0_intr/s"] == 100
    assert not {"intr/s", "cpu3_intr/s"} & features.keys()


def test_softnet_lines_without_numbers_belong_to_the_online_cpus(host):
    def poll(packets):
        softnet = host.softnet([[count] + [0] * 10 for count in packets])
        return host.poll({"stat": host.stat({0: ticks(), 2: ticks()}), "net/softnet_stat": softnet})

    poll([0x10, 0x20])
    features = poll([0x1A, 0x40]).present()
    assert [features[f"{cpu}_total/s"] for cpu in ("cpu0", "cpu2", "all")] == [10, 32, 42]
    assert "all_blg_len" not in features


def test_per_cpu_features_can_be_switched_off(host):
    host.configure(per_cpu=False)
    host.poll()
    features = host.poll().present()
    assert not [name for name in features if name.startswith("cpu")]
    assert {"all_%usr", "intr/s", "all_total/s"} <= features.keys()
