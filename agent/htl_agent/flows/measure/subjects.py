"""Which end of a socket is the service, and what an operator calls it."""

import re
from collections.abc import Iterator, Mapping
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.findings import Kind, Subject
from htl_agent.core.rows import Mask
from htl_agent.core.tcp_stats import State
from htl_agent.flows.measure.workloads import is_in_transit, is_replaced, with_names
from htl_agent.sources.namespaces.names import Names
from htl_agent.sources.tcp.counters import USUAL_PORTS, PortRange
from htl_agent.sources.tcp.networks import NetworkTable, check_networks
from htl_agent.sources.tcp.peers import Keys
from htl_agent.sources.tcp.sockets import Ends, address_words, endpoint, unpack

PeerSettings = dict[str, str | tuple[str, ...]]  # the `[peers]` table

MAX_PEER_NETWORKS = 10_000
CLIENT_BITS = np.uint64(24)
_CLOSED_SECONDS, _FADE_SECONDS = 120, 20
_LISTED_NETWORKS = 64
_MAX_KNOWN = 10_000
_NO_PLACE = 2**63 - 1
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def check_peers(peers: PeerSettings) -> None:
    for name in peers:
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,62}", name, re.ASCII):
            raise ValueError(f"peers: {name!r} is not a letter, then letters, digits, _, - or .")
    pairs = _pairs(peers)
    if len(pairs) > MAX_PEER_NETWORKS:
        raise ValueError(f"peers: over {MAX_PEER_NETWORKS:,} addresses and networks")
    for name, network in pairs:
        check_networks(f"peers.{name}", [network])


def _pairs(peers: PeerSettings) -> list[tuple[str, str]]:
    return [
        (name, network)
        for name, networks in peers.items()
        for network in ([networks] if isinstance(networks, str) else networks)
    ]


class PeerNames:
    def __init__(self, peers: PeerSettings | None = None) -> None:
        pairs = _pairs(peers or {})
        self.names = list(peers or {})
        networks: dict[str, list[str]] = {}
        for name, network in pairs:
            networks.setdefault(name, []).append(network)
        self.networks = {  # of the names that may be several hosts
            name: it[:_LISTED_NETWORKS] for name, it in networks.items() if it[1:] or "/" in it[0]
        }
        # Stored figures go by these, so they must not depend on the order of the config.
        self.hashes = np.array([*(crc32(it.encode()) | 1 for it in self.names), 0], np.uint64)
        places = {name: place for place, name in enumerate(self.names)}
        self._places = np.array([*(places[name] for name, _ in pairs), -1])
        self._table = NetworkTable(network for _, network in pairs)

    def find(self, ends: Ends) -> NDArray[np.intp]:
        """The place in `names` of each socket's peer, or -1."""
        return self._places[self._table.find(ends["peer"])]


class Subjects:
    """A subject is a local port, a named client of one, or a peer and its port."""

    def __init__(self, peers: PeerNames) -> None:
        self.peers = peers
        self.spellings: Mapping[bytes, str] = {}  # the names that stand for addresses in saved text
        self.names = Names()
        self.listening_ports: set[int] = set()
        self._listened_at: dict[int, float] = {}  # a server's connections outlive its listener
        self._listening = np.array([_NO_PLACE])
        self._known: dict[int, tuple[Subject, int]] = {}  # as the host would name it, and where
        self._spare_at: dict[int, float] = {}
        self._first_ephemeral = USUAL_PORTS.first

    def update(self, listeners: Ends, time: float, ports: PortRange | None) -> None:
        places = _places(listeners, "local_port").tolist()
        self.listening_ports = {it & 0xFFFF for it in places}
        known = {it: at for it, at in self._listened_at.items() if time - at < _CLOSED_SECONDS}
        known |= dict.fromkeys(places, time)
        if known.keys() != self._listened_at.keys():
            self._listening = np.array([*sorted(known), _NO_PLACE])
            self._known.clear()
        self._listened_at = known
        self._spare_at = {it: at for it, at in self._spare_at.items() if time - at < _FADE_SECONDS}
        self._first_ephemeral = min((ports or USUAL_PORTS).first, USUAL_PORTS.first)

    def rename(self, peers: PeerNames) -> None:
        self.peers = peers
        self._known.clear()

    def is_server(self, ends: Ends) -> Mask:
        local, peer = ends["local_port"], ends["peer_port"]
        # Its listener may have closed long ago, and saved text often has none.
        likely = (local < self._first_ephemeral) & (peer >= USUAL_PORTS.first)
        if len(self._listening) == 1:
            likely |= (local < self._first_ephemeral) & (local < peer) & (local > 0)
        server: Mask = self._listens(ends, "local_port") | likely
        server &= (ends["state"] != State.syn_sent.value) & (
            (peer > 0) | (ends["state"] != State.closed.value)
        )
        return server

    def keys(self, ends: Ends, is_server: Mask | None = None, *, by_port: bool = False) -> Keys:
        """Equal for the sockets of one subject, on the same side of it. The low bits are free.

        With `by_port`, a port's named clients are one with the rest.
        """
        server = self.is_server(ends) if is_server is None else is_server
        port = np.where(server, _places(ends, "local_port"), _places(ends, "peer_port"))
        peer = np.where(server, np.uint64(0), peer_hashes(ends))
        if self.peers.names:
            names = self.peers.hashes[np.where(server & by_port, -1, self._names(ends))]
            peer = np.where(names > 0, _mixed(names * _MIXERS[1]), peer)
        keys: Keys = peer ^ _mixed((port << 1 | server).astype(np.uint64) * _MIXERS[2])
        return keys >> CLIENT_BITS << CLIENT_BITS

    def of(self, key: int, ends: Ends) -> Subject:
        """The subject with this key, to which the first of these sockets belongs."""
        if key not in self._known:
            if len(self._known) >= _MAX_KNOWN:
                self._known.clear()
            self._known[key] = self._named(key, ends[:1]), int(ends["namespace"][0])
        subject, namespace = self._known[key]
        return with_names(subject, namespace, self.names)

    def is_excused(self, key: int, ends: Ends) -> bool:
        """Whether it is meant to fail, as a pod is while it starts or ends."""
        self.of(key, ends)
        return is_in_transit(*self._known[key], self.names)

    def is_spare(self, key: int, ends: Ends, time: float) -> bool:
        """Also just after: a pod is ready again before the alarm that it had has faded."""
        self.of(key, ends)
        if is_replaced(*self._known[key], self.names):
            self._spare_at[key] = time
        return key in self._spare_at

    def _named(self, key: int, ends: Ends) -> Subject:
        (place,), (socket,) = self._names(ends).tolist(), ends
        is_server = key != self.keys(ends, np.zeros(1, np.bool_))[0]
        if (
            is_server
            and place >= 0
            and key == self.keys(ends, np.ones(1, np.bool_), by_port=True)[0]
        ):
            place = -1
        name = self.peers.names[place] if place >= 0 else None
        address = self.peer_of(ends)
        if is_server:
            port = int(socket["local_port"])
            if name:
                return Subject(f":{port} from {name}", port, address, "client")
            return Subject(f":{port}", port, None, "port")
        if not (port := int(socket["peer_port"])):  # the kernel forgets it if connect() fails
            return Subject(name or address, None, address, "peer")
        is_served_here = bool(is_local(ends)[0] and self._listens(ends, "peer_port")[0])
        if is_served_here and not name:  # both ends of it are one subject
            return Subject(f":{port}", port, address, "port")
        kind: Kind = "own_port" if is_served_here else "peer"
        return Subject(endpoint(name or address, port), port, address, kind)

    def peer_of(self, ends: Ends) -> str:
        packed = ends["peer"][0].tobytes()
        return self.spellings.get(packed) or str(unpack(packed))

    def _names(self, ends: Ends) -> NDArray[np.intp]:
        return np.where(ends["state"] == State.listen.value, -1, self.peers.find(ends))

    def _listens(self, ends: Ends, port: str) -> Mask:
        places = _places(ends, port)
        found: Mask = self._listening[self._listening.searchsorted(places)] == places
        return found


def grouped(keys: Keys) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with its places."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def peer_hashes(ends: Ends) -> Keys:
    return address_hashes(ends["peer"])


def shares_a_peer(ends: Ends, others: Ends) -> Mask:
    """Whether each has the peer address of one of `others`, and so takes the same path."""
    return np.isin(peer_hashes(ends), peer_hashes(others))


def address_hashes(addresses: NDArray[np.uint8]) -> Keys:
    high, low = address_words(addresses)
    return _mixed(_mixed(high * _MIXERS[0]) + low * _MIXERS[1])


def is_local(ends: Ends) -> Mask:
    """Whether both ends of each are on this host."""
    local: Mask = is_loopback(ends) | (ends["peer"] == ends["local"]).all(axis=1)
    return local


def is_loopback(ends: Ends) -> Mask:
    high, low = address_words(ends["peer"])
    inside: Mask = (high == 0) & ((low == 1) | (low >> 24 == 0xFFFF7F))
    return inside


def is_public(ends: Ends) -> bool:
    """Whether any of the first few peers is on the internet."""
    return any(unpack(it.tobytes()).is_global for it in ends["peer"][:8])


def _places(ends: Ends, port: str) -> NDArray[np.int64]:
    places: NDArray[np.int64] = ends["namespace"].astype(np.int64) << 16 | ends[port]
    return places


def _mixed(keys: Keys) -> Keys:
    mixed: Keys = (keys ^ keys >> np.uint64(29)) * _MIXERS[0]
    return mixed
