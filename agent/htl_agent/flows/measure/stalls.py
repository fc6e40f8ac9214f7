"""Sockets whose data stands still, at either end."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State, Timer
from htl_agent.flows.diagnosis.retransmissions import LONGEST_LOSS_STALL_S
from htl_agent.flows.measure.context import Context
from htl_agent.flows.measure.counts import FULL_SEGMENT_BYTES, PILE_BYTES, Count
from htl_agent.flows.measure.signs import Sign, Signal

UNREAD_SECONDS = 8
LOSSY = 0.05  # of the segments; from there, several tries in a row may fail by chance
_SILENT_US = 5e6
_LEAST_TRIES = 2
_TRIES_IN_SILENCE, _PROBES_UNREAD = 4, 5  # as long, where the text gives no times
_LEAST_BYTES = 1000  # a smaller queue is a TLS ticket or a goodbye, whatever the buffer
_UNCLOSED_US, _GROWING_US = 4e6, 30e6
_GROWING_SOCKETS, _MANY_SOCKETS = 15, 100


def senders(poll: Context) -> Iterator[Sign]:
    """Of the sockets with data that their peer has not acknowledged. A FIN counts as a byte."""
    rows = np.flatnonzero(poll.stat(Stat.send_q) > 1)
    states = poll.flows.states[rows]
    if not len(rows := rows[(states != State.listen.value) & (states != State.syn_sent.value)]):
        return
    stats = poll.flows.sockets.stats[rows].T
    is_probing = (stats[Stat.unacked] == 0) | (stats[Stat.timer] == Timer.persist)
    is_closed = _is_window_closed(stats, is_probing)
    is_silent = _is_silent(stats, is_probing) & ~(is_closed & ~is_probing)
    for key, silent in poll.each_subject(rows[is_silent]):
        recent = poll.window.last().of(key)
        if recent.total(Count.lost) > LOSSY * recent.total(Count.sent) > LOSSY * 20:
            has_recovered = (
                silent.stats[:, Stat.retrans] - silent.stats[:, Stat.backoff] > _LEAST_TRIES
            )
            silent = silent[
                ~(has_recovered & (silent.stats[:, Stat.lastack] < LONGEST_LOSS_STALL_S * 1e6))
            ]
        link = poll.links.to(silent.ends)
        others = poll.window.last(3).of(key)
        # On a link that drops a lot, a few of many connections are always out of luck.
        is_crowded = any(it.is_full and it.drop_share > LOSSY for it in link[:2])
        if len(silent) > is_crowded * others.total(Count.moving_seconds) / max(others.seconds, 1):
            yield Sign(Signal.silent, key, silent)
    is_stalled = stats[Stat.lastsnd] >= UNREAD_SECONDS * 1e6
    is_stalled |= stats[Stat.backoff] >= _PROBES_UNREAD
    for key, stalled in poll.each_subject(rows[is_closed & is_stalled & ~is_silent]):
        yield Sign(Signal.window_closed, key, stalled)


def _is_silent(stats: Floats, is_probing: Mask) -> Mask:
    # Behind a closed window the back-off grows too, but there each probe is answered.
    was_answered = ~(stats[Stat.lastack] > stats[Stat.lastsnd] + _SILENT_US)
    unanswered = np.where(was_answered, 0, stats[Stat.backoff])
    probes = np.where(np.isnan(stats[Stat.retries]), unanswered, stats[Stat.retries])
    tries = np.where(is_probing, probes, np.fmax(stats[Stat.backoff], stats[Stat.retries]))
    is_silent = (tries >= _LEAST_TRIES) & (stats[Stat.lastack] >= _SILENT_US)
    is_silent |= (tries >= _TRIES_IN_SILENCE) & np.isnan(stats[Stat.lastack])
    # A client's small first request may only be waiting for room in the server's accept queue.
    is_opening = (stats[Stat.bytes_acked] == 1) & (stats[Stat.send_q] < FULL_SEGMENT_BYTES)
    silent: Mask = is_silent & ~is_opening
    return silent


def _is_window_closed(stats: Floats, is_probing: Mask) -> Mask:
    # Pacing and a full local queue use the same timer, with the window open.
    is_closed = is_probing & ~(stats[Stat.snd_wnd] >= stats[Stat.mss])
    is_closed &= ~np.isnan(stats[Stat.snd_wnd]) | (stats[Stat.rwnd_limited] > 0)
    # A receiver that is out of memory drops data that its window allowed. The kernel stops
    # counting the window as the limit once it opens, so this holds for no cut that came later.
    is_limit = stats[Stat.rwnd_limited] > 0.9 * stats[Stat.busy]
    is_limit &= stats[Stat.busy] - stats[Stat.rwnd_limited] < 1e6
    is_limit &= stats[Stat.rwnd_limited] < 2 * stats[Stat.lastack]
    is_dropped = ((stats[Stat.snd_wnd] == 0) | is_limit) & (stats[Stat.unacked] > 0)
    closed: Mask = is_closed | (is_dropped & (stats[Stat.lost] > 0))
    return closed


def readers(poll: Context) -> Iterator[Sign]:
    unread, states = poll.stat(Stat.recv_q), poll.flows.states
    if not len(rows := np.flatnonzero(unread >= _LEAST_BYTES)):
        return
    rows = rows[(states[rows] != State.listen.value) & (states[rows] != State.close_wait.value)]
    buffer = poll.stat(Stat.rcvbuf)[rows]
    is_full, is_large = 2 * poll.stat(Stat.rmem)[rows] > buffer, unread[rows] >= PILE_BYTES
    seconds = poll.flows.time - poll.flows.unread_since[rows]
    is_stalled = (is_full | is_large) & (seconds >= UNREAD_SECONDS)
    is_slow = (is_full | (is_large & np.isnan(buffer))) & ~is_stalled
    for key, sockets in poll.each_subject(rows[is_stalled]):
        own = np.isin(poll.flows.sockets.ends["cookie"][rows], sockets.ends["cookie"])
        yield Sign(Signal.unread, key, sockets, facts={"seconds": seconds[own].max()})
    for key, sockets in poll.each_subject(rows[is_slow]):
        yield Sign(Signal.read_slowly, key, sockets)


def jammed_buffers(poll: Context) -> Iterator[Sign]:
    rows = np.flatnonzero(poll.stat(Stat.drops) > 0)
    is_full = poll.stat(Stat.rmem)[rows] > 0.9 * poll.stat(Stat.rcvbuf)[rows]
    for key, sockets in poll.each_subject(rows[is_full & (poll.stat(Stat.recv_q)[rows] == 0)]):
        yield Sign(Signal.buffer_jammed, key, sockets)


def unclosed(poll: Context) -> Iterator[Sign]:
    if len(rows := poll.in_state(State.close_wait)) < _GROWING_SOCKETS:
        return
    idle = np.fmin(poll.stat(Stat.lastsnd)[rows], poll.stat(Stat.lastack)[rows])
    rows = rows[~(idle < _UNCLOSED_US) & (poll.stat(Stat.send_q)[rows] == 0)]
    for key, sockets in poll.each_subject(rows):
        ages = np.fmin(sockets.stats[:, Stat.lastsnd], sockets.stats[:, Stat.lastack])
        is_server = bool(poll.subjects.is_server(sockets.ends[:1])[0])
        # A client's pool is closed by its server all at once, and then stays as it is.
        is_growing = ages.min() < _GROWING_US and np.ptp(ages) > _UNCLOSED_US * (not is_server)
        is_unread = is_server and (sockets.stats[:, Stat.recv_q] > 1).mean() > 0.5
        least = _GROWING_SOCKETS * (2 - is_server) if is_growing or is_unread else _MANY_SOCKETS
        if len(sockets) >= least:
            yield Sign(Signal.unclosed, key, sockets, facts={"seconds": ages.max() / 1e6})
