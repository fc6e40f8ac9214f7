"""Who is asking, which decides how much an answer may hold."""

import ipaddress
import os
import pwd
import socket
import struct
from collections.abc import Sequence
from email.message import Message
from enum import IntEnum
from pathlib import Path
from urllib.parse import urlsplit

from htl_agent.sources.tcp.netlink import open_sock_diag
from htl_agent.sources.tcp.sockets import Address
from htl_agent.web import tokens
from htl_agent.web.relays import is_relay

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via")
_SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 20, 1
_ANY_STATE, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_REQUEST = struct.Struct("=IHH8x BB2xI 36s4x8s")  # nlmsghdr, inet_diag_req_v2
_REPLY = struct.Struct("=4xH10x 4x 4s44x 12xII")  # nlmsghdr, inet_diag_msg
_ALL_UIDS = "4294967295"
_FIRST_PERSON, _RESERVED_UIDS = 1000, range(60001, 65536)  # such as nobody, and systemd's dynamic
_NO_SHELLS = ("nologin", "false")
_kept_tokens = tokens.KeptTokens()

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Viewer(IntEnum):
    """Each may see all that the one before it may."""

    REMOTE = 0  # /metrics
    LOOPBACK = 1  # the same facts on the page, with their past
    LOCAL_USER = 2  # the present connections of the agent's network namespace, as `ss` shows them
    TRUSTED = 3  # also processes, cgroups, containers' connections and past connections


def viewer_of(connection: socket.socket, headers: Message) -> Viewer:
    """For a client that has not logged in."""
    server, client = connection.getsockname(), connection.getpeername()
    is_proxied = any(header in headers for header in _PROXY_HEADERS)
    if is_proxied or not _names_this_server(headers.get("Host", ""), _address(server[0])):
        return Viewer.REMOTE
    if (found := _look_up(client, server)) is None and not _address(client[0]).is_loopback:
        return Viewer.REMOTE
    if (token := headers.get(tokens.HEADER, "")) in _kept_tokens:
        return Viewer.TRUSTED
    if token and (voucher := tokens.voucher(token, server)) is not None:
        if not _is_trusted(voucher):
            return Viewer.LOCAL_USER
        _kept_tokens.offer(token)
        return Viewer.TRUSTED
    return _by_socket(*found, server[1]) if found else Viewer.LOOPBACK


def _by_socket(uid: int, inode: int, own_port: int) -> Viewer:
    """A proxy asks for anyone, and so may any service."""
    may_be_a_person = uid in (0, os.geteuid()) or _is_a_person(uid)
    if not may_be_a_person or is_relay(inode, uid, own_port, _owner):
        return Viewer.LOOPBACK
    return Viewer.TRUSTED if _is_trusted(uid) else Viewer.LOCAL_USER


def is_listed(connection: socket.socket, headers: Message, networks: Sequence[Network]) -> bool:
    """Whether the client is in one of these, and asks for itself: not as a proxy or a browser."""
    client = _address(connection.getpeername()[0].partition("%")[0])
    if any(header in headers for header in _PROXY_HEADERS):
        return False
    return _is_an_address(headers.get("Host", "")) and any(client in it for it in networks)


def _is_an_address(host_header: str) -> bool:
    """Behind NAT it is not this server's own, but unlike a name it cannot be rebound."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name == "localhost" or bool(_address(name))
    except ValueError:
        return False


def _names_this_server(host_header: str, server: Address) -> bool:
    """Any other name may be a foreign site's, which points a local browser here (DNS rebinding)."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name == "localhost" or _address(name).is_loopback or _address(name) == server
    except ValueError:
        return False


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    return found[0] if (found := _look_up(client, server)) else None


def _look_up(client: tuple[str, int], server: tuple[str, int]) -> tuple[int, int] | None:
    """The uid and inode of the client's socket, if that is in the agent's network namespace."""
    source, destination = _address(client[0]), _address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", client[1], server[1], source.packed, destination.packed)
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    request = _REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ANY_STATE, ends, _NO_COOKIE)
    try:
        with open_sock_diag() as kernel:
            kernel.send(request)
            kind, ports, uid, inode = _REPLY.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    # Failing an exact match, the kernel answers with a listener on the client's port. And it
    # gives uid 0 for a socket that its process has closed, which has no inode.
    return (uid, inode) if kind == _SOCK_DIAG_BY_FAMILY and ports == ends[:4] and inode else None


def _is_a_person(uid: int) -> bool:
    if uid < _FIRST_PERSON or uid in _RESERVED_UIDS:
        return False
    try:
        return Path(pwd.getpwuid(uid).pw_shell).name not in _NO_SHELLS
    except KeyError:  # as a container's user is
        return False


def _is_trusted(uid: int) -> bool:
    if _may_be_anyone(uid):
        return False
    if uid in (0, os.geteuid()):
        return True
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return False
    return os.getegid() in os.getgrouplist(user.pw_name, user.pw_gid)


def _may_be_anyone(uid: int) -> bool:
    """In a user namespace, all users from outside it share the overflow uid."""
    try:
        if uid != int(Path("/proc/sys/kernel/overflowuid").read_text()):
            return False
        return _ALL_UIDS not in Path("/proc/self/uid_map").read_text().split()
    except OSError:
        return uid != 0
