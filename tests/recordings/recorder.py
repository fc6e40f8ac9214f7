"""Reads, once a second, what a collector without privileges could read on each of some hosts."""

import errno
import math
import os
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from htl_agent.core.tcp_stats import State
from htl_agent.sources.tcp.closed import ClosedSockets
from htl_agent.sources.tcp.counters import port_range
from htl_agent.sources.tcp.decode import decode
from htl_agent.sources.tcp.netlink import EXTENSIONS, SocketDumper, open_sock_diag
from htl_agent.sources.tcp.sockets import NO_SOCKETS, chosen, joined
from tests.recordings.recording import Poll, RecordingBuilder

_UDP_DESTROY_GROUPS = 0b1010  # SKNLGRP_INET_UDP_DESTROY and SKNLGRP_INET6_UDP_DESTROY
_UDP_REQUEST = struct.Struct("=IHH8x BBBx I48x")  # nlmsghdr, inet_diag_req_v2
_SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST_DUMP = 20, 0x301
_REPLY = struct.Struct("=4xH10xi")  # a message's type and, if that ends the dump, its status
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_SEARCH_POLLS = 3  # between searches for the processes that hold sockets


class Recorder:
    """Records in a thread, from entry to exit. `hosts` has a Namespace for each name."""

    def __init__(self, hosts, poll_seconds=1):
        self._namespaces, self._poll_seconds = hosts, poll_seconds
        self._builder = RecordingBuilder(hosts)
        self._stop = threading.Event()
        self._pids, self._searched_at = {}, -math.inf

    def __enter__(self):
        with ExitStack() as stack:
            dumper = SocketDumper(State)
            self._hosts = {
                name: _Host(namespace, dumper, stack)
                for name, namespace in self._namespaces.items()
            }
            self._started = time.monotonic()
            self._running = stack.enter_context(ThreadPoolExecutor(1)).submit(self._run)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stop.set()
        with self._stack:
            self._running.result()

    def now(self):
        """Seconds on the recording's clock."""
        return time.monotonic() - self._started

    def recording(self, story):
        """Call it after the exit."""
        return self._builder.build(story)

    def _run(self):
        while True:
            for name, host in self._hosts.items():
                self._builder.add(name, host.poll(self.now, self._pids))
            if self.now() >= self._searched_at + _SEARCH_POLLS * self._poll_seconds:
                self._find_processes()
            if self._stop.wait(self._poll_seconds - self.now() % self._poll_seconds):
                break
        for name, host in self._hosts.items():
            self._builder.addresses[name] = host.addresses()

    def _find_processes(self):
        """Among those on the hosts, and this one, whose threads may have sockets there."""
        wanted = set().union(*(host.lasting for host in self._hosts.values())) - self._pids.keys()
        if not wanted:
            return
        self._searched_at = self.now()
        self._pids |= dict.fromkeys(wanted, 0)
        namespaces = {host.inode for host in self._hosts.values()}
        for pid in psutil.pids():
            with suppress(OSError):
                if pid == os.getpid() or Path(f"/proc/{pid}/ns/net").stat().st_ino in namespaces:
                    held = wanted.intersection(_socket_inodes(pid))
                    wanted -= held
                    self._pids |= dict.fromkeys(held, pid)
                    if held:
                        self._builder.processes[pid] = Path(f"/proc/{pid}/comm").read_text().strip()


class _Host:
    def __init__(self, namespace, dumper, stack):
        self._namespace, self._dumper = namespace, dumper
        self.lasting, self._inodes = set(), set()  # inodes in both of the last polls; in the last
        with namespace.entered():
            self.inode = Path("/proc/thread-self/ns/net").stat().st_ino
            self._closed = stack.enter_context(closing(ClosedSockets()))
            self._kernel = stack.enter_context(open_sock_diag())
            self._udp_closed = stack.enter_context(open_sock_diag())
        self._udp_closed.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 640_000)
        self._udp_closed.bind((0, _UDP_DESTROY_GROUPS))

    def poll(self, now, pids):
        with self._namespace.entered():
            ports, counters = port_range(), _counters()
            closed = self._closed.drain() or NO_SOCKETS
            moment, tcp = now(), self._dumper.dump()
        udp = joined([_udp_sockets(self._kernel, it) for it in (socket.AF_INET, socket.AF_INET6)])
        inodes = {*tcp.ends["inode"].tolist(), *udp.ends["inode"].tolist()} - {0}
        self.lasting, self._inodes = inodes & self._inodes, inodes
        is_waiting = tcp.ends["state"] == State.time_wait
        return Poll(
            time=moment,
            sockets=tcp[~is_waiting],
            time_wait=chosen(tcp.ends, is_waiting),
            closed=closed,
            overflowed=bool(self._closed.missed),
            udp=udp,
            udp_closed=_drained(self._udp_closed),
            counters=counters,
            port_range=ports,
            pids=pids,
        )

    def addresses(self):
        with self._namespace.entered():
            found = [it for each in psutil.net_if_addrs().values() for it in each]
        families = socket.AF_INET, socket.AF_INET6
        return sorted({it.address.partition("%")[0] for it in found if it.family in families})


def _udp_sockets(kernel, family):
    header = _UDP_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST_DUMP
    kernel.send(_UDP_REQUEST.pack(*header, family, socket.IPPROTO_UDP, EXTENSIONS, 2**32 - 1))
    replies = []
    while True:
        replies.append(reply := kernel.recv(1 << 16))
        kind, status = _REPLY.unpack_from(reply)
        if kind in (_NLMSG_ERROR, _NLMSG_DONE):
            if status < 0:
                raise OSError(-status, os.strerror(-status))
            return decode(b"".join(replies)) if len(replies) > 1 else NO_SOCKETS


def _drained(kernel):
    messages = []
    while True:
        try:
            messages.append(kernel.recv(1024, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return decode(b"".join(messages)) if messages else NO_SOCKETS
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise


def _counters():
    folder, counters = Path("/proc/thread-self/net"), {}
    lines = ((folder / "snmp").read_text() + (folder / "netstat").read_text()).splitlines()
    for names, values in zip(lines[::2], lines[1::2], strict=True):
        group, *names = names.split()
        counters.update(zip((group[:-1] + it for it in names), values.split()[1:], strict=True))
    counters.update(line.split() for line in (folder / "snmp6").read_text().splitlines())
    return {name: int(value) for name, value in counters.items()}


def _socket_inodes(pid):
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if (target := os.readlink(descriptor.path)).startswith("socket:["):  # noqa: PTH115
                    yield int(target[8:-1])
