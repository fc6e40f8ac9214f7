import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.tcp_stats import WINDOW_SNAPSHOTS, Stat
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.tracker import FlowTracker
from tests.support.flows import ends_of, sockets_of


@given(
    st.lists(st.dictionaries(st.integers(1, 5), st.sampled_from([0, 0, 0, 7])), max_size=30),
    st.booleans(),
)
def test_windows_are_each_sockets_last_snapshots(polls, keep_idle):
    tracker, histories = FlowTracker(keep_idle=keep_idle), {}
    for second, growth in enumerate(polls):
        histories = {
            cookie: [*(past := histories.get(cookie, [])), (past[-1] if past else 3) + sent]
            for cookie, sent in growth.items()
        }
        flows = tracker.update(sockets_of({key: it[-1] for key, it in histories.items()}), second)

        windows = {key: it[-WINDOW_SNAPSHOTS:] for key, it in sorted(histories.items())}
        expected = {key: it for key, it in windows.items() if keep_idle or it[0] != it[-1]}
        assert flows.established == len(windows)
        assert flows.senders["cookie"].tolist() == list(expected)
        for row, window in enumerate(expected.values()):
            padded = [window[0]] * (WINDOW_SNAPSHOTS - len(window)) + window
            assert flows.windows.stats[row, :, Stat.data_segs_out].tolist() == padded
            assert flows.windows.snapshots[row] == len(window)
            assert np.ptp(flows.windows.times[row]) == len(window) - 1


def test_closed_sockets_leave_nothing_behind():
    tracker = FlowTracker()
    empty = len(pickle.dumps(tracker))
    for second in range(3):
        tracker.update(sockets_of(dict.fromkeys(range(1, 10_000), second)), second)
    for second in range(3, 25):
        tracker.update(sockets_of({}), second)
    assert len(pickle.dumps(tracker)) < empty + 500


def test_under_churn_new_sockets_take_the_rows_of_old_ones_and_none_of_their_counts():
    tracker, tables = FlowTracker(), []
    for second in range(60):
        flows = tracker.update(
            sockets_of(dict.fromkeys(range(second + 1, second + 1001), 5)), second
        )
        tables.append(tracker.table.stats)
        assert flows.established == 1000
        assert flows.steps.ends["cookie"].tolist() == [second + 1000] * (second > 0)
        assert not flows.steps.before.any()
    assert all(it is tables[0] for it in tables)
    assert not np.isin(range(1, 45), flows.sockets.ends["cookie"]).any()


def test_a_socket_that_a_dump_lists_twice_counts_once():
    sockets = sockets_of({5: 1, 6: 1})
    assert FlowTracker().update(sockets[np.array([0, 1, 0])], 0).established == 2


def test_steps_count_each_segment_once():
    tracker = FlowTracker()

    def sent(second, live, closed=None):
        steps = tracker.update(sockets_of(live), second, closed and sockets_of(closed)).steps
        return dict(
            zip(steps.ends["cookie"].tolist(), steps.growth(Stat.data_segs_out), strict=True)
        )

    assert sent(0, {1: 1_000_000, 2: 2**32 - 5}) == {}  # what came before the agent is not news
    assert sent(1, {1: 1_000_000, 2: 5, 3: 40}) == {2: 10, 3: 40}
    assert sent(2, {}, closed={3: 45, 4: 7}) == {3: 5, 4: 7}
    assert sent(3, {}, closed={1: 1_000_002}) == {1: 2}


def test_data_is_unread_until_some_of_it_is_taken():
    tracker, waited = FlowTracker(), []
    for second, (received, queued) in enumerate([(5, 0), (9, 4), (20, 15), (20, 15), (20, 14)]):
        sockets = sockets_of({1: 0})
        sockets.stats[0, [Stat.bytes_received, Stat.recv_q]] = received, queued
        waited.append(second - tracker.update(sockets, second).unread_since[0])
    assert waited[1:] == [0, 1, 2, 0]


PEERS = ["10.1.2.3", "10.2.0.1", "192.0.2.9", "2001:db8::1", "::a01:203"]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"ports": (443, 40002)}, [0, 2, 3]),
        ({"exclude_ports": (22,)}, [0, 2, 3]),
        ({"networks": ("10.0.0.0/8",)}, [0, 1]),
        ({"networks": ("0.0.0.0/0",)}, [0, 1, 2]),
        ({"networks": ("2001:db8::/32", "192.0.2.9")}, [2, 3]),
        ({"networks": ("10.0.0.0/8",), "exclude_networks": ("10.2.0.0/15",)}, [0]),
    ],
)
def test_filters_by_port_and_network(settings, kept):
    ends = ends_of(range(5), PEERS, [443, 22, 80, 443, 22])
    assert np.flatnonzero(SocketFilter(TcpSettings(**settings)).keeps(ends)).tolist() == kept


@pytest.mark.parametrize(
    ("network", "kept"), [("::/0", [0]), ("0.0.0.0/0", [1, 2]), ("::ffff:10.0.0.0/104", [1, 2])]
)
def test_a_network_matches_only_its_own_family(network, kept):
    ends = ends_of(range(3), ["10.0.0.1", "2001:db8::1", "::1"])
    keeps = SocketFilter(TcpSettings(exclude_networks=(network,))).keeps(ends)
    assert np.flatnonzero(keeps).tolist() == kept
