"""Decoding sock_diag replies in bulk. Layouts are those of linux/inet_diag.h and linux/tcp.h.

Netlink aligns everything to 32-bit words. Messages with the same attributes are as long as each
other and hold each field in the same word, so they are decoded together as rows of one table.
"""

import socket
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import UNSET_SSTHRESH, WRAP, Stat
from htl_agent.sources.tcp.sockets import ENDS, MAPPED_PREFIX, Ends, Sockets, joined

Words = NDArray[np.uint32]
Offsets = NDArray[np.intp]

INET_DIAG_INFO = 2
_INET_DIAG_CGROUP_ID = 21
_FIRST_REPLY_TYPE = 16  # lower types are netlink's own: done, error
_HEADER_WORDS = 22  # struct nlmsghdr, then struct inet_diag_msg

# The word of the header that each word of ENDS comes from.
_LOCAL, _PEER, _CGROUP, _NAMESPACE, _FAMILY = 2, 6, 10, 14, 16
_ENDS_FROM = [15, 16, *range(6, 14), 0, 0, 20, 21, 0, 5, 4, 0]
_MAPPED = np.frombuffer(MAPPED_PREFIX, np.uint32)[:, None]

# Byte offsets in struct tcp_info, which has only ever grown at its end.
_U32 = {
    Stat.segs_out: 136,
    Stat.data_segs_out: 156,
    Stat.segs_in: 140,
    Stat.data_segs_in: 152,
    Stat.delivered: 192,
    Stat.retrans: 100,
    Stat.dsack_dups: 216,
    Stat.reord_seen: 220,
    Stat.rtt: 68,
    Stat.rttvar: 72,
    Stat.minrtt: 148,
    Stat.cwnd: 80,
    Stat.ssthresh: 76,
    Stat.mss: 16,
    Stat.unacked: 24,
    Stat.sacked: 28,
    Stat.reordering: 88,
    Stat.notsent: 144,
}
_U64 = {
    Stat.pacing_rate: 104,
    Stat.delivery_rate: 160,
    Stat.bytes_sent: 200,
    Stat.busy: 168,
    Stat.rwnd_limited: 176,
    Stat.sndbuf_limited: 184,
}
# The low word comes first, as on every machine that onnxruntime runs on.
_LOW_WORDS = np.array([*_U32.values(), *_U64.values()]) // 4
_LAST_WORDS = _LOW_WORDS + (np.arange(len(Stat)) >= len(_U32))
_WORDS = np.append(_LOW_WORDS, _LAST_WORDS[len(_U32) :])
_SENTINELS = {Stat.ssthresh: UNSET_SSTHRESH, Stat.minrtt: 2.0**32 - 1, Stat.pacing_rate: 2.0**64}


class _Layout(NamedTuple):
    headers: list[int]  # the words that give the attributes' lengths and types
    payloads: dict[int, range]  # the words of each, by type


def decode(replies: bytes | memoryview) -> Sockets:
    """The sockets in a run of whole netlink messages. Raises ValueError if they are malformed."""
    if len(replies) % 4:
        raise ValueError("sock_diag sent a reply that is not aligned")
    groups = list(_alike(np.frombuffer(replies, np.uint32)))
    if not groups:
        return Sockets(np.empty(0, ENDS), np.empty((0, len(Stat))))
    sockets = joined([Sockets(_ends(table, it), _stats(table, it)) for _, table, it in groups])
    if len(groups) > 1:
        return sockets[np.argsort(np.concatenate([starts for starts, _, _ in groups]))]
    return sockets


def _alike(words: Words) -> Iterator[tuple[Offsets, Words, _Layout]]:
    """Each group of sockets with one layout: where they start, and their table."""
    starts = _message_starts(words)
    starts = starts[words.view(np.uint16)[starts * 2 + 2] >= _FIRST_REPLY_TYPE]
    while len(starts):
        width = (int(words[starts[0]]) + 3) >> 2
        layout = _layout(words[starts[0] : starts[0] + width])
        as_long = words[starts] == words[starts[0]]
        rows, starts = starts[as_long], starts[~as_long]
        table = _table(words, rows, width)
        headers = table.T[layout.headers]
        if not (same := (headers == headers[:, :1]).all(axis=0)).all():
            rows, table, starts = rows[same], table[same], np.union1d(starts, rows[~same])
        yield rows, table, layout


def _message_starts(words: Words) -> Offsets:
    lengths, end = words.data, len(words)
    # Nearly always they are all as long as the first, which saves reading each in turn.
    stride = max((lengths[0] + 3) >> 2, 4) if end else 4
    regular = words[::stride] == (max(lengths[0], 16) if end else 0)
    at = stride * (len(regular) if regular.all() else int(regular.argmin()))
    first, rest = np.arange(0, at, stride), []
    while at < end and (length := lengths[at]) >= 16:
        rest.append(at)
        at += (length + 3) >> 2
    if at != end:
        raise ValueError("sock_diag sent a message with a wrong length")
    return np.append(first, np.array(rest, np.intp))


def _layout(message: Words) -> _Layout:
    if len(message) < _HEADER_WORDS:
        raise ValueError("sock_diag sent a socket without its header")
    layout, halves, at = _Layout([], {}), message.view(np.uint16).data, _HEADER_WORDS
    while at < len(message):
        length, kind = halves[2 * at], halves[2 * at + 1]
        following = at + ((length + 3) >> 2)
        if length < 4 or following > len(message):
            raise ValueError("sock_diag sent an attribute with a wrong length")
        layout.headers.append(at)
        layout.payloads[kind] = range(at + 1, at + length // 4)
        at = following
    return layout


def _table(words: Words, starts: Offsets, width: int) -> Words:
    if starts[-1] - starts[0] == (len(starts) - 1) * width:  # back to back, so nothing is copied
        return words[starts[0] : starts[-1] + width].reshape(-1, width)
    return np.lib.stride_tricks.sliding_window_view(words, width)[starts]


def _ends(table: Words, layout: _Layout) -> Ends:
    columns = table.T[_ENDS_FROM]
    cgroup = layout.payloads.get(_INET_DIAG_CGROUP_ID, ())
    columns[_CGROUP : _CGROUP + 2] = table.T[cgroup[0] : cgroup[0] + 2] if len(cgroup) == 2 else 0
    columns[_NAMESPACE] = 0
    is_ipv4 = columns[_FAMILY] & 0xFF == socket.AF_INET
    for address in _LOCAL, _PEER:
        np.copyto(columns[address + 3], columns[address], where=is_ipv4)
        np.copyto(columns[address : address + 3], _MAPPED, where=is_ipv4)
    ends: Ends = np.ascontiguousarray(columns.T).view(ENDS)[:, 0]
    return ends


def _stats(table: Words, layout: _Layout) -> Floats:
    """Each statistic lies together in memory, since most sockets are read for only one or two."""
    info = layout.payloads.get(INET_DIAG_INFO, range(0))
    words = table.T[np.minimum(info.start + _WORDS, table.shape[1] - 1)]
    stats: Floats = words[: len(Stat)].astype(np.float64)
    stats[len(_U32) :] += words[len(Stat) :] * WRAP
    for stat, sentinel in _SENTINELS.items():
        column = stats[stat]
        column[column >= sentinel] = np.nan
    stats[len(info) <= _LAST_WORDS] = np.nan  # an older kernel's is shorter
    return stats.T
