"""All traffic to and from some peers, on any port, which tells a full link from a faulty one.

A full link drops and delays every flow's packets, and no single flow can tell why.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.flows.measure.counts import Count, is_queue
from htl_agent.flows.measure.window import NO_TALLY, Tally, Window, client_of
from htl_agent.sources.tcp.sockets import Ends

_POLLS = 7
_LEAST_POLLS = 3
_SEGMENT_BYTES = 1448
_STEADY_QUEUE = 0.4  # its spread from poll to poll, over its mean
_NEAR_LONGEST = 0.6
_FLAT_RATE = 0.05
_LONG_QUEUE_SEGMENTS = 6
_GROWTH = 4
_LINE_RATE, _NEAR_RATE, _NEW_DROPS = 0.04, 0.7, 2
_MOSTLY_NEEDLESS = 0.6  # loss in both directions makes half of them needless
_UNFAIRNESS, _STRAY_SHARE, _BURST_SHARE = 5, 0.05, 0.45

_OUTBOUND = Count.streamed_out, Count.streamed_out_rtt, Count.lost, Count.sent
_INBOUND = Count.streamed_in, Count.streamed_in_rtt, Count.out_of_order, Count.received


@dataclass(frozen=True)
class Direction:
    """A value for each recent poll, the oldest first.

    A receiver's round trip includes any time for which its sender had nothing to send, so an
    inbound queue is only a suspicion.
    """

    rates: Floats  # bytes a second
    queues: Floats  # µs over the best round trip
    drops: Floats  # segments that were resent, or that arrived behind a gap
    segments: Floats
    best_rtt: float
    longest_queue: float  # of the last minutes
    shortest_queue: float  # with which it carried about its present rate in those minutes
    least_drop_share: float  # likewise, over a quarter of a minute

    @property
    def rate(self) -> float:
        return float(self.rates[-_POLLS:].mean()) if len(self.rates) else 0

    @property
    def drop_share(self) -> float:
        return float(self.drops[-_POLLS:].sum() / max(self.segments[-_POLLS:].sum(), 1))

    @cached_property
    def queue(self) -> float:
        """The delay of a queue that stands in poll after poll, or 0."""
        queues = self.queues[-_POLLS:]
        if len(queues) < _LEAST_POLLS or not is_queue(queues.min(), self.best_rtt):
            return 0
        return float(np.median(queues)) if spread(queues) < _STEADY_QUEUE else 0

    @property
    def delay(self) -> float:
        """In a typical poll, steady or not."""
        return float(np.median(self.queues[-_POLLS:])) if len(self.queues) else 0

    @cached_property
    def queued_segments(self) -> float:
        """Likewise. While a few wait, the link does not idle, and loss costs it nothing."""
        queued = (self.rates * self.queues)[-_POLLS:] / 1e6 / _SEGMENT_BYTES
        return float(np.median(queued)) if len(queued) else 0

    @property
    def is_saturated(self) -> bool:
        """The link runs at its one speed, and never lacks packets to send."""
        is_long = self.queue > 0 and self.queued_segments >= _LONG_QUEUE_SEGMENTS
        return is_long and spread(self.rates[-_POLLS:]) < _FLAT_RATE

    @property
    def overflows_unseen(self) -> bool:
        """A queue of a few packets adds no delay that can be measured. But its link keeps its one
        speed, and has never carried as much without these drops."""
        rates = self.rates[np.argmax(self.rates > 0) + 1 :] if self.rate else self.rates
        is_flat = len(rates) >= _LEAST_POLLS and spread(rates[-_POLLS:]) < _LINE_RATE
        return is_flat and self.drop_share < _NEW_DROPS * self.least_drop_share

    @cached_property
    def is_full(self) -> bool:
        """A queue overflows only at its limit, while a fault makes senders shorten it."""
        is_at_limit = self.queued_segments >= 1 and self.queue > _NEAR_LONGEST * self.longest_queue
        return bool(self.drops[-_POLLS:].any()) and (is_at_limit or self.is_saturated)


class Link(NamedTuple):
    outbound: Direction
    inbound: Direction
    needless_share: float  # of the retransmissions

    @property
    def is_full(self) -> bool:
        """Either way, since a lost reply or ACK is resent as well."""
        return self.outbound.is_full or self.inbound.is_full

    @property
    def queue(self) -> float:
        return max(self.outbound.queue, self.inbound.queue)

    def queue_behind(self, rise: float) -> float:
        """Seconds of queue, if that accounts for a good part of a rise in response time."""
        queue = max(self.outbound.delay, self.inbound.delay) / 1e6
        return queue if rise / 3 < queue < 3 * rise else 0

    def is_filled_by(self, subject: Tally) -> bool:
        """Traffic that once passed as fast with no queue is not what made this one."""
        return any(
            0 < way.queue < _GROWTH * way.shortest_queue
            and 2 * subject.total(count) > way.rate * subject.seconds
            for way, count in (
                (self.outbound, Count.streamed_out),
                (self.inbound, Count.streamed_in),
            )
        )

    def explains_loss(self, share: float, *, in_bursts: bool = False) -> bool:
        """Of what this host sends. A queue on the way back drops only the ACKs.

        A queue may drop several times more of a thin flow than of the rest, and the whole tail of
        a new connection's first burst.
        """
        ways = [self.outbound, self.inbound][: 1 + (self.needless_share >= _MOSTLY_NEEDLESS)]
        stray = _BURST_SHARE if in_bursts else _STRAY_SHARE
        return any(it.is_full and share < _UNFAIRNESS * it.drop_share + stray for it in ways)


_NO_STREAM = Direction(np.empty(0), np.empty(0), np.empty(0), np.empty(0), 0, 0, np.inf, 0)


class Links:
    """Of one poll."""

    def __init__(self, window: Window) -> None:
        blocks, polls = window.blocks, window.polls
        parts = [*blocks, *(it for it in polls if it.seconds > 0)]
        self._polls = slice(len(blocks), None)
        self._seconds = np.array([it.seconds for it in parts])
        self._part = np.repeat(np.arange(len(parts)), [len(it) for it in parts])
        parts = parts or [NO_TALLY]
        self._clients = np.concatenate([it.clients for it in parts])
        columns = [*_OUTBOUND, *_INBOUND, Count.needless]
        self._counts = np.concatenate([it.counts[columns] for it in parts], axis=1)
        # A socket that opened behind a standing queue never saw the empty path, but another did.
        clients, places = np.unique(self._clients, return_inverse=True)
        best = np.full(len(clients), np.nan)
        np.fmin.at(best, places, np.concatenate([it.best_rtt for it in parts]))
        self._best_rtts = np.nan_to_num(best)[places]
        has_stream = (self._counts[0] + self._counts[len(_OUTBOUND)] > 0) & (
            self._part >= len(blocks)
        )
        self._streaming = set(self._clients[has_stream].tolist())
        self._known: dict[frozenset[int], Link] = {frozenset(): Link(_NO_STREAM, _NO_STREAM, 0)}

    def to(self, ends: Ends) -> Link:
        """Only the peers with a stream of late count, since no other can fill a link."""
        clients = frozenset(self._streaming.intersection(client_of(ends).tolist()))
        if clients not in self._known:
            rows = np.flatnonzero(np.isin(self._clients, np.fromiter(clients, np.uint64)))
            sent, received, (needless,) = np.split(self._counts[:, rows], [4, 8])
            outbound, inbound = self._direction(rows, sent), self._direction(rows, received)
            share = self._by_part(rows, needless)[self._polls].sum() / max(outbound.drops.sum(), 1)
            self._known[clients] = Link(outbound, inbound, share)
        return self._known[clients]

    def _direction(self, rows: NDArray[np.intp], counts: Floats) -> Direction:
        streamed, rtts, drops, segments = (self._by_part(rows, it) for it in counts)
        bests = self._by_part(rows, counts[0] * self._best_rtts[rows])
        rates, queues = streamed / self._seconds, (rtts - bests).clip(0) / streamed.clip(1)
        as_fast = rates >= (1 - 2 * _FLAT_RATE) * np.median(rates[-_POLLS:])
        shares = (drops / segments.clip(1))[: self._polls.start]
        return Direction(
            rates=rates[self._polls],
            queues=queues[self._polls],
            drops=drops[self._polls],
            segments=segments[self._polls],
            best_rtt=bests.sum() / max(streamed.sum(), 1),
            longest_queue=queues.max(),
            shortest_queue=queues[as_fast].min(),
            least_drop_share=shares[rates[: len(shares)] > _NEAR_RATE * rates[-1]].min(initial=1),
        )

    def _by_part(self, rows: NDArray[np.intp], values: Floats) -> Floats:
        return np.bincount(self._part[rows], values, len(self._seconds)).astype(float)


def spread(values: Floats) -> float:
    """The coefficient of variation."""
    return float(values.std() / values.mean()) if values.any() else np.inf
