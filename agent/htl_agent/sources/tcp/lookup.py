"""Reading known sockets by their id, which costs the same however many others the host has."""

import socket
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from htl_agent.sources.tcp.decode import Wanted, salts
from htl_agent.sources.tcp.netlink import EXTENSIONS, decoded, discard_replies
from htl_agent.sources.tcp.sockets import MAPPED_PREFIX, Ends, Sockets

_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_PER_SEND = 50  # their replies must fit the netlink socket's receive buffer
_REPLY_BYTES = 1024  # a reply takes about half of this
_SPARE_BYTES = 64 << 10  # for long ones, such as a listener's with its TCP-MD5 keys
# struct nlmsghdr, then struct inet_diag_req_v2
_REQUEST = np.dtype(
    [
        ("length", "u4"),
        ("type", "u2"),
        ("flags", "u2"),
        ("namespace", "u4"),  # as the sequence number
        ("port_id", "u4"),
        ("family", "u1"),
        ("protocol", "u1"),
        ("extensions", "u2"),
        ("states", "u4"),
        ("local_port", ">u2"),
        ("peer_port", ">u2"),
        ("local", "u1", 16),
        ("peer", "u1", 16),
        ("interface", "u4"),
        ("cookie", "u8"),
    ]
)
_RAW_REQUEST = np.dtype((np.void, _REQUEST.itemsize))


def look_up(
    kernel: socket.socket,
    ends: Ends,
    wanted: Wanted | None = None,
    others: Mapping[int, socket.socket] | None = None,
) -> Sockets:
    """Those of these sockets that still exist, in whatever state.

    `kernel` is a sock_diag socket in this namespace; after an OSError, open a new one. `others`
    has one for each further namespace. Of listeners that share a port, one at most is found.
    """
    requests, starts = _requests(ends), [0]
    if ends["namespace"].any():
        order = np.argsort(ends["namespace"], kind="stable")
        requests = requests.view(_RAW_REQUEST)[order].view(_REQUEST)
        starts = np.unique(requests["namespace"], return_index=True)[1].tolist()
    replies = memoryview(np.empty(len(ends) * _REPLY_BYTES + _SPARE_BYTES, np.uint8).data)
    filled, asked = 0, memoryview(requests.tobytes())
    for start, stop in pairwise([*starts, len(ends)] if len(ends) else []):
        own = asked[start * _REQUEST.itemsize : stop * _REQUEST.itemsize]
        if not (namespace := int(requests["namespace"][start])):
            filled += _ask(kernel, own, replies[filled:])
        elif others and (theirs := others.get(namespace)):
            try:
                filled += _ask(theirs, own, replies[filled:])
            except OSError:  # one namespace must not hide the others
                discard_replies(theirs)
    return decoded(replies[:filled], wanted, is_numbered=bool(others))


def requests_for(ends: Ends) -> bytes:
    return _requests(ends).tobytes()


def replies_to(kernel: socket.socket, requests: bytes) -> bytes:
    """Not yet decoded, for a few sockets of this namespace."""
    room = len(requests) // _REQUEST.itemsize * _REPLY_BYTES + _SPARE_BYTES
    replies = memoryview(np.empty(room, np.uint8).data)
    return replies[: _ask(kernel, memoryview(requests), replies)].tobytes()


def _ask(kernel: socket.socket, requests: memoryview, replies: memoryview) -> int:
    filled = 0
    for start in range(0, len(requests), _PER_SEND * _REQUEST.itemsize):
        batch = requests[start : start + _PER_SEND * _REQUEST.itemsize]
        kernel.send(batch)
        # The kernel answers within `send`: a datagram for each, with the socket or an error.
        for _ in range(len(batch) // _REQUEST.itemsize):
            filled += kernel.recv_into(replies[filled:], 0, socket.MSG_DONTWAIT)
    return filled


def _requests(ends: Ends) -> Ends:
    requests = np.zeros(len(ends), _REQUEST)
    requests["length"], requests["type"] = _REQUEST.itemsize, _SOCK_DIAG_BY_FAMILY
    requests["flags"], requests["protocol"] = _NLM_F_REQUEST, socket.IPPROTO_TCP
    requests["extensions"], requests["family"] = EXTENSIONS, ends["family"]
    for field in "local_port", "peer_port", "local", "peer", "interface", "namespace":
        requests[field] = ends[field]
    requests["cookie"] = ends["cookie"] ^ salts(ends["namespace"])
    ipv4 = ends["family"] == socket.AF_INET.value
    for field in "local", "peer":
        requests[field][ipv4, :4] = ends[field][ipv4, len(MAPPED_PREFIX) :]
    return requests
