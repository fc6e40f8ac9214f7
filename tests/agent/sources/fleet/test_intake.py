import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.errors import InputError
from htl_agent.core.grid import Grid
from htl_agent.core.records import DamageRecord, wire_json
from htl_agent.latency.settings import host_matcher
from htl_agent.sources.fleet.bookmark import load_bookmark
from htl_agent.sources.fleet.intake import MAX_FEATURES, MAX_HOSTS, Intake
from tests.support.fleet import host_record
from tests.support.journals import finding, flow, prediction

NOW = 1_800_000_000


class Receiver:
    """Each row carries the second in which it was really sampled."""

    def __init__(self):
        self.intake = Intake(Grid(), host_matcher(["kv*"]), self)
        self.rows, self.others = [], []

    def host_row(self, host, row):
        self.rows.append((round(row.time - NOW), row.values[0]))

    def other_record(self, host, record):
        self.others.append((host, record))

    def send(self, second, arrival, skew=0, caught_up=True):
        record = host_record("kv1", NOW + second + skew, {"second": second})
        self.intake.take(b"kv1", record, NOW + arrival + 0.05, caught_up=caught_up)
        self.intake.tidy(NOW + arrival + 0.05)

    def send_record(self, record, now):
        value = wire_json("id", "kv1", msgspec.json.encode(record))
        self.intake.take(b"kv1", value, now, caught_up=True)

    def counted(self):
        return {outcome: count for outcome, count in self.intake.outcomes.items() if count}


def in_place(seconds):
    return [(second, second) for second in seconds]


@pytest.mark.parametrize("skew", [-3600, -3, 2, 45, 86_400])
def test_a_skewed_clock_is_corrected_without_losing_a_row(skew):
    receiver = Receiver()
    for second in range(20):
        receiver.send(second, second, skew)
    assert receiver.rows == in_place(range(20))
    assert receiver.intake.clocks() == {"kv1": pytest.approx(-skew, abs=0.1)}


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_that_steps_and_is_corrected(step):
    receiver = Receiver()
    for second in range(30):
        receiver.send(second, second, step * (10 <= second < 20))
    assert receiver.rows == in_place(range(30))
    assert receiver.intake.clocks() == {}


def test_a_backlog_is_not_taken_for_a_wrong_clock():
    receiver = Receiver()
    for second in range(600):
        receiver.send(second, max(second, 500 + second / 20))
    assert receiver.rows == in_place(range(600))


@pytest.mark.parametrize("delay", [2, 3, 8, 40])
def test_nor_is_a_steady_delay_that_sets_in_and_its_host_stays_current(delay):
    receiver = Receiver()
    for second in range(150):
        arrival = second if second < 10 else min(second + delay, max(second, 120))
        receiver.send(second, arrival)
        if second > 20 and second + delay <= 120:
            assert receiver.intake.reception.host("kv1", NOW + arrival).is_caught_up
            assert receiver.rows[-1] == (second, second)
    assert receiver.rows == in_place(range(150))


@pytest.mark.parametrize("skew", [0, -100, 100])
@pytest.mark.parametrize("pace", [0, 0.5, 0.9], ids=["at once", "quickly", "slowly"])
@pytest.mark.parametrize("delay", [3, 8, 150])
def test_a_delay_that_passed_for_a_wrong_clock_ends_with_no_row_lost(delay, pace, skew):
    receiver, seconds = Receiver(), range(60 + round(delay / (1 - pace)))
    for second in seconds:
        arrival = min(second, 30) + delay + pace * max(second - 30, 0)
        receiver.send(second, max(arrival, second), skew)
    assert [second for _, second in receiver.rows] == list(seconds)
    assert abs(receiver.rows[-1][0] - seconds[-1]) <= 1


@given(st.lists(st.tuples(st.floats(0, 90), st.integers(1, 20)), max_size=6))
def test_however_the_delay_changes_every_row_is_taken_once(stretches):
    receiver, arrival = Receiver(), 0
    delays = [delay for delay, seconds in stretches for _ in range(seconds)]
    for second, delay in enumerate(delays):
        receiver.send(second, arrival := max(arrival, second + delay))
    receiver.intake.tidy(NOW + arrival + 10)
    assert sorted(second for _, second in receiver.rows) == list(range(len(delays)))


def test_a_clock_that_stood_still_for_some_seconds_is_corrected_in_the_end():
    receiver = Receiver()
    for second in *range(10), *range(18, 700):
        receiver.send(second, second, -8 * (second > 10))
    assert (len(receiver.rows), receiver.rows[-1]) == (692, (699, 699))


def test_a_clock_that_is_slewed_back_is_followed():
    receiver = Receiver()
    for second in range(200):
        receiver.send(second, second, 30 - second / 12)  # as fast as chrony slews
    assert max(abs(time - second) for time, second in receiver.rows) <= 2


def test_a_missed_poll_does_not_turn_a_delay_into_a_wrong_clock():
    receiver, seconds = Receiver(), [*range(30), *range(33, 60)]
    for second in seconds:
        receiver.send(second, second + 8 * (second >= 10))
    assert receiver.rows == in_place(seconds)


def test_nor_is_this_agents_own_delay():
    receiver = Receiver()
    for second in range(30):
        receiver.send(second, second + 40, caught_up=False)
    receiver.intake.tidy(NOW + 100)
    assert receiver.rows == in_place(range(30))


@pytest.mark.parametrize(
    ("least", "most", "offset"),
    [(0, 0.01, 0), (0, 600, 0), (-3002, -2998, -3000), (99, 101, 100)],
    ids=["right", "the reader was frozen", "ahead", "behind"],
)
def test_a_measured_offset_places_a_backlog_at_once(least, most, offset):
    receiver = Receiver()
    receiver.intake.measure_clock("kv1", least, most, NOW + 300)
    for second in range(300):
        receiver.send(second, 300, -offset)
    assert receiver.rows == in_place(range(300))


def test_a_wrong_clock_is_still_known_after_a_long_outage_of_the_reader():
    receiver = Receiver()
    for second in range(10):
        receiver.send(second, second, 3000)
    receiver.intake.tidy(NOW + 900)
    for second in range(5, 900):
        receiver.send(second, 900, 3000, caught_up=False)
    receiver.intake.tidy(NOW + 910)
    assert receiver.rows == in_place(range(900))


def test_one_wild_time_costs_one_row():
    receiver = Receiver()
    for second in range(10):
        receiver.send(second, second, 1e9 * (second == 4))
    assert receiver.counted() == {"accepted": 9, "ahead": 1}


@pytest.mark.parametrize("key", [b"web1", None])
def test_path_faults_are_taken_from_hosts_of_no_service(key):
    receiver = Receiver()
    records = flow(NOW), DamageRecord(NOW, 1, 9, 900, ["2001:db8::7"]), prediction(NOW)
    for record in records:
        value = wire_json("5c1e-h1", "web1", msgspec.json.encode(record))
        receiver.intake.take(key, value, NOW, caught_up=True)
    assert receiver.others == [("web1", it) for it in records[:2]]


@given(st.lists(st.integers(0, 40)))
def test_in_any_order_and_with_repeats_each_row_is_taken_once(seconds):
    receiver = Receiver()
    for second in seconds:
        receiver.send(second, 40)
    receiver.intake.tidy(NOW + 100)
    assert sorted(receiver.rows) == in_place(sorted(set(seconds)))


@pytest.mark.parametrize(
    ("key", "value", "outcome"),
    [
        (b"web1", b"not even JSON", "other_host"),
        (None, host_record("web1", NOW, {"a": 1}), "other_host"),
        (None, host_record("KV1", NOW, {"a": 1}, new_key=1), "accepted"),
        (b"kv1", None, "malformed"),
        (b"kv1", b'{"version": 1, "host": "kv\xff", "kind": "host"}', "malformed"),
        (b"kv1", b'{"x": ' + b"[" * 100_000, "malformed"),
        (b"kv1", host_record("kv2", NOW, {"a": 1}), "malformed"),
        (b"kv1", host_record("kv1", NOW, {"a": "1"}), "malformed"),
        (b"kv1", host_record("kv1", NOW, {"a": float("nan")}), "malformed"),
        (b"kv1", host_record("kv1", NOW * 1000, {"a": 1}), "malformed"),
        (b"kv1", host_record("kv1", NOW, {}), "malformed"),
        (b"kv1", host_record("kv1", NOW, [], version=2), "newer_version"),
        (b"kv1", host_record("kv1", NOW, {}, kind="future"), "other_kind"),
        (b"kv1", host_record("kv1", NOW, dict.fromkeys(range(25_000), 0)), "accepted"),
        (b"kv1", host_record("kv1", NOW, dict.fromkeys(range(MAX_FEATURES + 1), 0)), "too_large"),
        (b"kv1", b" " * 2_000_000, "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_record_is_counted(key, value, outcome):
    receiver = Receiver()
    receiver.intake.take(key, value, NOW, caught_up=True)
    assert receiver.counted() == {outcome: 1}


def test_hosts_are_limited_and_those_that_left_make_room():
    receiver = Receiver()
    for number in range(MAX_HOSTS + 1):
        receiver.intake.take(None, host_record(f"kv{number}", NOW, {"a": 1}), NOW, caught_up=True)
    assert receiver.counted() == {"accepted": MAX_HOSTS, "too_many_hosts": 1}
    receiver.intake.tidy(NOW + 700)
    receiver.intake.take(
        None, host_record("kv-new", NOW + 700, {"a": 1}), NOW + 700, caught_up=True
    )
    assert receiver.counted()["accepted"] == MAX_HOSTS + 1


def test_other_kinds_reach_the_subscriber_on_this_agents_clock():
    receiver = Receiver()
    for second in range(6):
        receiver.send(second, second, 100)
    label = host_record("kv1", NOW + 106, {}, kind="label", service="kv", value=2)
    receiver.intake.take(b"kv1", label, NOW + 6, caught_up=True)
    ((host, record),) = receiver.others
    assert (host, record.value, round(record.time - NOW)) == ("kv1", 2, 6)


def test_a_record_that_comes_twice_is_passed_on_once():
    receiver = Receiver()
    for time in NOW, NOW + 1, NOW:
        receiver.send_record(finding(time, "ongoing", NOW), NOW)
    assert receiver.counted() == {"other_kind": 2, "repeated": 1}


def test_a_finding_keeps_its_start_when_its_hosts_clock_is_corrected():
    receiver = Receiver()
    receiver.send_record(finding(NOW - 100, "start", NOW - 100), NOW)
    for second in range(6):
        receiver.send(second, second, -100)
    receiver.send_record(finding(NOW - 94, "end", NOW - 100), NOW + 6)
    (_, start), (_, end) = receiver.others
    assert (end.start, round(end.time - NOW)) == (start.start, 6)


def test_hosts_in_no_service_share_a_hundred_rows_a_second_and_none_falls_silent():
    receiver, hosts = Receiver(), ["kv1", *(f"kv-spare{it}" for it in range(300))]
    receiver.intake.in_service = "kv1".__eq__
    for second in range(13):
        for host in hosts:
            record = host_record(host, float(NOW + second), {"is_needed": int(host == "kv1")})
            receiver.intake.take(None, record, NOW + second, caught_up=True)
        receiver.intake.tidy(NOW + second)
    assert [second for second, is_needed in receiver.rows if is_needed] == list(range(13))
    assert {second for second, is_needed in receiver.rows if not is_needed} == {0, 3, 6, 9, 12}
    heard = receiver.intake.reception.hosts(NOW + 12)
    assert {it.silent_seconds for it in heard.values()} == {0} and len(heard) == len(hosts)


def test_a_kind_of_a_later_release_is_not_counted_as_malformed():
    receiver = Receiver()
    receiver.intake.take(b"kv1", host_record("kv1", NOW, None, kind="future"), NOW, caught_up=True)
    assert (receiver.counted(), receiver.others) == ({"other_kind": 1}, [])


def test_a_damaged_bookmark_is_dropped_and_a_newer_one_refused(tmp_path):
    path = tmp_path / "bookmark.json"
    path.write_text('{"format": 1, "to')
    assert load_bookmark(path, "rows").positions == {}
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="format 2"):
        load_bookmark(path, "rows")
