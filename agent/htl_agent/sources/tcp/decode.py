"""Decoding sock_diag replies in bulk. Layouts are those of linux/inet_diag.h and linux/tcp.h."""

import socket

import numpy as np
from numpy.typing import NDArray

from htl_agent.rows import Floats
from htl_agent.sources.tcp.sockets import ENDS, MAPPED_PREFIX, Ends, Sockets
from htl_agent.tcp_stats import UNSET_SSTHRESH, Stat

Offsets = NDArray[np.intp]  # in 32-bit words, to which netlink aligns everything

INET_DIAG_INFO = 2
_INET_DIAG_CGROUP_ID = 21  # it comes before tcp_info
_FIRST_REPLY_TYPE = 16  # lower types are netlink's own: done, error

# struct nlmsghdr, then struct inet_diag_msg.
_HEADER = np.dtype(
    {
        "names": [
            "family",
            "state",
            "local_port",
            "peer_port",
            "local",
            "peer",
            "cookie",
            "uid",
            "inode",
        ],
        "formats": ["u1", "u1", ">u2", ">u2", ("u1", 16), ("u1", 16), ("u4", 2), "u4", "u4"],
        "offsets": [16, 17, 20, 22, 24, 40, 60, 80, 84],
        "itemsize": 88,
    }
)
_HEADER_WORDS = _HEADER.itemsize // 4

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
_INFO_WORDS = 224 // 4
_U32_COLUMNS = np.array(list(_U32.values())) // 4
_U64_COLUMNS = np.array(list(_U64.values())) // 8
_FIELD_ENDS = np.concatenate([_U32_COLUMNS * 4 + 4, _U64_COLUMNS * 8 + 8])
_SENTINELS = {Stat.ssthresh: UNSET_SSTHRESH, Stat.minrtt: 2.0**32 - 1, Stat.pacing_rate: 2.0**64}
_MAPPED = np.frombuffer(MAPPED_PREFIX, np.uint8)


def decode(replies: bytes | memoryview) -> Sockets:
    """The sockets in a run of whole netlink messages. Raises ValueError if they are malformed."""
    if len(replies) % 4:
        raise ValueError("sock_diag sent a reply that is not aligned")
    words = np.frombuffer(replies, np.uint32)
    halves = words.view(np.uint16)
    bounds = _message_bounds(memoryview(replies).cast("I"))
    is_socket = halves[bounds[:-1] * 2 + 2] >= _FIRST_REPLY_TYPE
    starts, stops = bounds[:-1][is_socket], bounds[1:][is_socket]
    if (stops - starts < _HEADER_WORDS).any():
        raise ValueError("sock_diag sent a socket without its header")
    info, info_bytes, cgroup = _find_attributes(halves, starts + _HEADER_WORDS, stops)
    ends = _ends(_gather(words, starts, _HEADER_WORDS))
    ends["cgroup"] = _gather(words, cgroup, 2).view(np.uint64)[:, 0] * (cgroup > 0)
    return Sockets(ends, _stats(_gather(words, info, _INFO_WORDS), info_bytes))


def _message_bounds(words: "memoryview[int]") -> Offsets:
    # Lengths differ with the socket's state and the caller's privileges, so each must be read.
    bounds, at, end = [0], 0, len(words)
    while at < end and (length := words[at]) >= 16:
        at += (length + 3) >> 2
        bounds.append(at)
    if at != end:
        raise ValueError("sock_diag sent a message with a wrong length")
    return np.array(bounds)


def _find_attributes(halves: NDArray[np.uint16], at: Offsets, stops: Offsets) -> Offsets:
    """Each tcp_info's start and size, and each cgroup's place, by walking all lists in step."""
    info, sizes, cgroup = places = np.zeros((3, len(at)), np.intp)
    searching = np.arange(len(at))
    while True:
        if not (left := at < stops).all():
            searching, at, stops = searching[left], at[left], stops[left]
        if not len(at):
            return places
        length = halves[at * 2].astype(np.intp)
        following = at + ((length + 3) >> 2)
        if length.min() < 4 or (following > stops).any():
            raise ValueError("sock_diag sent an attribute with a wrong length")
        kind = halves[at * 2 + 1]
        if (found := kind == _INET_DIAG_CGROUP_ID).any():
            cgroup[searching[found]] = at[found] + 1
        if (found := kind == INET_DIAG_INFO).any():
            info[searching[found]] = at[found] + 1
            sizes[searching[found]] = length[found] - 4
            following[found] = stops[found]
        at = following


def _gather(words: NDArray[np.uint32], starts: Offsets, width: int) -> NDArray[np.uint32]:
    if starts.max(initial=0) + width > len(words):  # an old kernel's short tcp_info comes last
        words = np.concatenate([words, np.zeros(width, np.uint32)])
    every_run = np.ndarray((len(words) - width + 1, width), np.uint32, words, strides=(4, 4))
    return every_run[starts]


def _ends(header_words: NDArray[np.uint32]) -> Ends:
    headers = header_words.view(_HEADER)[:, 0]
    ends = np.zeros(len(headers), ENDS)
    ends["cookie"] = headers["cookie"][:, 1].astype(np.uint64) << 32 | headers["cookie"][:, 0]
    for name in "state", "local_port", "peer_port", "uid", "inode":
        ends[name] = headers[name]
    is_ipv6 = np.flatnonzero(headers["family"] != socket.AF_INET)
    for name in "local", "peer":
        address = ends[name]
        address[:, :12] = _MAPPED
        address[:, 12:] = headers[name][:, :4]
        address[is_ipv6] = headers[name][is_ipv6]
    return ends


def _stats(info: NDArray[np.uint32], info_bytes: Offsets) -> Floats:
    stats = np.empty((len(info), len(Stat)))
    stats[:, : len(_U32)] = info.take(_U32_COLUMNS, axis=1)
    stats[:, len(_U32) :] = info.view(np.uint64).take(_U64_COLUMNS, axis=1)
    for stat, sentinel in _SENTINELS.items():
        column = stats[:, stat]
        column[column >= sentinel] = np.nan
    if info_bytes.min(initial=_INFO_WORDS * 4) < _INFO_WORDS * 4:
        stats[info_bytes[:, None] < _FIELD_ENDS] = np.nan
    return stats
