"""Decoding sock_diag replies in bulk. Layouts are those of linux/inet_diag.h and linux/tcp.h.

Netlink aligns everything to 32-bit words. Messages with the same attributes are as long as each
other and hold each field in the same word, so they are decoded together as rows of one table.
"""

import socket
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import AGES, SIGNS_OF_LIFE, UNSET_SSTHRESH, WRAP, Stat
from htl_agent.sources.tcp.sockets import ENDS, MAPPED_PREFIX, Ends, Sockets, joined

Words = NDArray[np.uint32]
Offsets = NDArray[np.intp]
# Chooses the sockets to decode, by their cookies and the sums of their SIGNS_OF_LIFE.
Wanted = Callable[[NDArray[np.uint64], Floats], NDArray[np.bool_]]

INET_DIAG_INFO, INET_DIAG_SKMEMINFO = 2, 7
_INET_DIAG_CGROUP_ID = 21
_FIRST_REPLY_TYPE = 16  # lower types are netlink's own: done, error
_RUN_MESSAGES = 512
_SEQUENCE, _COOKIE = 2, 15
_HEADER_WORDS = 22  # struct nlmsghdr, then struct inet_diag_msg

# The word of the header that each word of ENDS comes from.
_LOCAL, _PEER, _CGROUP, _NAMESPACE, _FAMILY = 2, 6, 10, 14, 16
_ENDS_FROM = [_COOKIE, _COOKIE + 1, *range(6, 14), 0, 0, 20, 21, 0, 5, 4, 14]
_MAPPED = np.frombuffer(MAPPED_PREFIX, np.uint32)[:, None]

# Byte offsets in struct tcp_info, which has only ever grown at its end.
_INFO = {
    Stat.backoff: 4,
    Stat.mss: 16,
    Stat.rcvmss: 20,
    Stat.unacked: 24,
    Stat.sacked: 28,
    Stat.lost: 32,
    Stat.lastsnd: 44,
    Stat.lastrcv: 52,
    Stat.lastack: 56,
    Stat.pmtu: 60,
    Stat.rtt: 68,
    Stat.rttvar: 72,
    Stat.ssthresh: 76,
    Stat.cwnd: 80,
    Stat.reordering: 88,
    Stat.rcv_rtt: 92,
    Stat.retrans: 100,
    Stat.pacing_rate: 104,
    Stat.bytes_acked: 120,
    Stat.bytes_received: 128,
    Stat.segs_out: 136,
    Stat.segs_in: 140,
    Stat.notsent: 144,
    Stat.minrtt: 148,
    Stat.data_segs_in: 152,
    Stat.data_segs_out: 156,
    Stat.delivery_rate: 160,
    Stat.busy: 168,
    Stat.rwnd_limited: 176,
    Stat.sndbuf_limited: 184,
    Stat.delivered: 192,
    Stat.bytes_sent: 200,
    Stat.bytes_retrans: 208,
    Stat.dsack_dups: 216,
    Stat.reord_seen: 220,
    Stat.rcv_ooopack: 224,
    Stat.snd_wnd: 228,
}
_MEMORY = {Stat.rmem: 0, Stat.rcvbuf: 4, Stat.sndbuf: 12, Stat.wmem: 20, Stat.drops: 32}
_HEADER = {Stat.timer: 18, Stat.retries: 19, Stat.recv_q: 72, Stat.send_q: 76}
_PARTS = (_HEADER, _INFO, _MEMORY)

_WIDE = np.array([Stat.pacing_rate, Stat.delivery_rate, *range(Stat.bytes_sent, len(Stat))])
_NARROW = np.array([Stat.backoff, Stat.timer, Stat.retries])
_PART = np.array([[stat in part for part in _PARTS].index(True) for stat in Stat])
_OFFSETS = np.array([_PARTS[_PART[stat]][stat] for stat in Stat])
# The low word comes first, as on every machine that onnxruntime runs on.
_LOW_WORDS = _OFFSETS // 4
_LAST_WORDS = _LOW_WORDS + np.isin(np.arange(len(Stat)), _WIDE)
_UNSET = np.array([Stat.ssthresh, Stat.minrtt, Stat.pacing_rate])
_SENTINELS = np.array([[UNSET_SSTHRESH], [2.0**32 - 1], [2.0**64]])
_SHIFTS = (_OFFSETS[_NARROW, None] % 4 * 8).astype(np.uint32)


class _Layout(NamedTuple):
    """Where things stand in a message, in words."""

    headers: Offsets  # the attributes' lengths and types
    cgroup: int | None
    words: Offsets  # the low word of each Stat, then the high ones of the wide
    missing: Offsets  # the Stats that it lacks, as an older kernel's does
    signs: Offsets
    sign_weights: Floats


def numbered(message: bytes, namespace: int) -> bytes:
    """With a namespace's number as its sequence number, which the kernel repeats in its replies."""
    return message[: 4 * _SEQUENCE] + namespace.to_bytes(4, "little") + message[4 * _SEQUENCE + 4 :]


def salts(namespaces: Words) -> NDArray[np.uint64]:
    """Older kernels count cookies in each namespace from one, so ours are XORed with these."""
    return namespaces.astype(np.uint64) << np.uint64(32)


def decode(
    replies: bytes | memoryview, wanted: Wanted | None = None, *, is_numbered: bool = False
) -> Sockets:
    """The sockets in whole netlink messages, in any order. Raises ValueError if malformed.

    Messages that are `numbered` may be of many namespaces, which costs far less than one by one.
    """
    if len(replies) % 4:
        raise ValueError("sock_diag sent a reply that is not aligned")
    parts = []
    for table, layout in _alike(np.frombuffer(replies, np.uint32)):
        if wanted:
            cookies = np.ascontiguousarray(table[:, _COOKIE : _COOKIE + 2]).view(np.uint64)[:, 0]
            cookies = cookies ^ salts(table[:, _SEQUENCE]) if is_numbered else cookies
            chosen = wanted(cookies, layout.sign_weights @ table.T[layout.signs])
            table = table if chosen.all() else table[chosen]
        if len(table):
            parts.append(Sockets(_ends(table, layout, is_numbered), _stats(table, layout)))
    return joined(parts)


def _alike(words: Words) -> Iterator[tuple[Words, _Layout]]:
    """The table of each group of sockets with one layout."""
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
            table, starts = table[same], np.union1d(starts, rows[~same])
        yield table, layout


def _message_starts(words: Words) -> Offsets:
    lengths, end = words.data, len(words)
    runs, single, at, previous = [np.empty(0, np.intp)], [], 0, 0
    while at < end and (length := lengths[at]) >= 16:
        stride = (length + 3) >> 2
        if length == previous:  # most come in long runs of one length, which are skipped at once
            same = words[at : at + _RUN_MESSAGES * stride : stride] == length
            stop = at + stride * (len(same) if same.all() else int(same.argmin()))
            runs.append(np.arange(at, stop, stride))
            at = stop
        else:
            single.append(at)
            at, previous = at + stride, length
    if at != end:
        raise ValueError("sock_diag sent a message with a wrong length")
    return np.sort(np.concatenate([np.array(single, np.intp), *runs]))


def _layout(message: Words) -> _Layout:
    if len(message) < _HEADER_WORDS:
        raise ValueError("sock_diag sent a socket without its header")
    attributes, halves, at = [], message.view(np.uint16).data, _HEADER_WORDS
    while at < len(message):
        length, kind = halves[2 * at], halves[2 * at + 1]
        following = at + ((length + 3) >> 2)
        if length < 4 or following > len(message):
            raise ValueError("sock_diag sent an attribute with a wrong length")
        attributes.append((kind, at + 1, length // 4 - 1))
        at = following
    return _layout_of(tuple(attributes))


@lru_cache(maxsize=64)
def _layout_of(attributes: tuple[tuple[int, int, int], ...]) -> _Layout:
    """Each attribute is its type, and the start and length of its payload."""
    payloads = {kind: (start, length) for kind, start, length in attributes}
    parts = (payloads.get(kind, (0, 0)) for kind in (INET_DIAG_INFO, INET_DIAG_SKMEMINFO))
    starts, lengths = np.array([(0, _HEADER_WORDS), *parts])[_PART].T
    is_there = lengths > _LAST_WORDS
    low, high = ((starts + words) * is_there for words in (_LOW_WORDS, _LAST_WORDS))
    cgroup, length = payloads.get(_INET_DIAG_CGROUP_ID, (0, 0))
    return _Layout(
        np.array([start - 1 for _, start, _ in attributes], np.intp),
        cgroup if length == 2 else None,
        np.append(low, high[_WIDE]),
        np.flatnonzero(~is_there),
        low[[stat for stat in SIGNS_OF_LIFE if is_there[stat]]],
        np.array([it for stat, it in SIGNS_OF_LIFE.items() if is_there[stat]], np.float64),
    )


def _table(words: Words, starts: Offsets, width: int) -> Words:
    if starts[-1] - starts[0] == (len(starts) - 1) * width:  # back to back, so nothing is copied
        return words[starts[0] : starts[-1] + width].reshape(-1, width)
    return np.lib.stride_tricks.sliding_window_view(words, width)[starts]


def _ends(table: Words, layout: _Layout, is_numbered: bool) -> Ends:
    columns = table.T[_ENDS_FROM]
    cgroup = layout.cgroup
    columns[_CGROUP : _CGROUP + 2] = table.T[cgroup : cgroup + 2] if cgroup else 0
    columns[_NAMESPACE] = table.T[_SEQUENCE] if is_numbered else 0
    columns[1] ^= columns[_NAMESPACE]  # the high word of the cookie takes its salt
    is_ipv4 = columns[_FAMILY] & 0xFF == socket.AF_INET.value
    for address in _LOCAL, _PEER:
        np.copyto(columns[address + 3], columns[address], where=is_ipv4)
        np.copyto(columns[address : address + 3], _MAPPED, where=is_ipv4)
    ends: Ends = np.ascontiguousarray(columns.T).view(ENDS)[:, 0]
    return ends


def _stats(table: Words, layout: _Layout) -> Floats:
    """Each statistic lies together in memory, since most sockets are read for only one or two."""
    words = table.T[layout.words]
    words[_NARROW] = words[_NARROW] >> _SHIFTS & 0xFF
    stats: Floats = words[: len(Stat)].astype(np.float64)
    stats[_WIDE] += words[len(Stat) :] * WRAP
    stats[AGES] *= 1000
    stats[_UNSET] = np.where(stats[_UNSET] >= _SENTINELS, np.nan, stats[_UNSET])
    stats[layout.missing] = np.nan
    return stats.T
