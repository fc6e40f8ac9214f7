"""How much of a subject's work is harmed, whatever the cause. Severity follows from this alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from htl_agent.core.findings import Harm, Subject
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.measure.context import Context, typical
from htl_agent.flows.measure.counts import Count
from htl_agent.flows.measure.openings import RETRIED
from htl_agent.flows.measure.path import HARMFUL_QUEUE_US
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.subjects import is_loopback, is_public, peer_hashes, shares_a_peer
from htl_agent.flows.measure.window import Tally
from htl_agent.flows.measure.work.pools import Pools, gets_only_checks
from htl_agent.flows.measure.work.signs import WorkSigns
from htl_agent.flows.measure.work.sums import Sum
from htl_agent.sources.tcp.peers import peer_keys
from htl_agent.sources.tcp.sockets import chosen

OPENING = {Signal.refused, Signal.unanswered, Signal.connecting}
ANSWERING = {Signal.hung, Signal.given_up, Signal.late, Signal.slow, Signal.backlog, Signal.changed}
_FAILING = {Signal.reset, Signal.overflowing, Signal.no_ports, Signal.silent, Signal.lookups}
WORK = OPENING | ANSWERING | _FAILING | {Signal.half_open, Signal.lost, Signal.dropped_here}
_HARMLESS = {
    *(Signal.filling, Signal.read_slowly, Signal.window_slow, Signal.window_small),
    *(Signal.buffer_jammed, Signal.buffer_small),
}
_RUNNING_OUT = {Signal.unclosed, Signal.few_ports}
_DELAYING = {Signal.queued, Signal.held_back, Signal.datagrams}
# What one client can bring on itself, by its own link or program.
_PER_CLIENT = {
    *(
        Signal.silent,
        Signal.window_closed,
        Signal.queued,
        Signal.lost,
        Signal.lossy,
        Signal.policed,
        Signal.gaps,
    ),
    *(Signal.duplicated, Signal.reordered, Signal.jittery, Signal.reset, Signal.half_open),
}

_MOST = 0.45  # a little under half, so that chance does not keep a true half from counting
_STILL_MOST = 0.3
_HEAVY_LOSS = 0.3  # of a request's segments; few get their answer without a time-out
_SECONDS = 5
_PUBLIC_NETWORKS = 5  # so many of the internet's failing at once points at this end
_MANY_CLIENTS = 5
_SSH = 22


@dataclass(frozen=True)
class Harms:
    """Of one poll. Saved text has no `work`."""

    poll: Context
    work: WorkSigns | None
    pools: Pools

    def hits_most(
        self, key: int, signs: Mapping[Signal, Sign], own_ports_suffer: bool, did: bool
    ) -> bool:
        """Whether most of its work now fails, hangs or is late. `signs` are those of late."""
        most = _STILL_MOST if did else _MOST
        changed = signs.get(Signal.changed)
        if Signal.no_ports in signs or (changed and not changed.facts["may_be_meant"]):
            return True
        if lookups := signs.get(Signal.lookups):
            return lookups.facts["share"] > 0.6
        recent = self.poll.window.last(_SECONDS).of(key)
        seconds, work = max(recent.seconds, 1), self.work
        failed = max(recent.total(Count.abandoned), recent.total(*RETRIED))
        failed = (failed + recent.total(Count.refused, Count.reset, Count.overflows)) / seconds
        opened = max(recent.total(Count.opened) - recent.total(Count.syn_retried), 0) / seconds
        good, stuck = max(opened, recent.total(Count.moving_seconds) / seconds), 0
        for sign in filter(None, map(signs.get, (Signal.silent, Signal.connecting))):
            waited = typical(sign.sockets.stats[:, Stat.lastack]) / 1e6
            failed += len(sign.sockets) / (
                np.fmax(waited, 1) if sign.signal is Signal.silent else 3
            )
            stuck += len(sign.sockets)
        if stuck and not recent.seconds:  # a lone snapshot
            return stuck > recent.total(Count.moving_seconds)
        if Signal.overflowing in signs and not opened:
            failed += 1
        lost, sent = recent.total(Count.light_lost), recent.total(Count.light_sent)
        if recent.total(Count.request_seconds) and lost > max(_HEAVY_LOSS * sent, _SECONDS):
            return True
        if not work or (slot := work.meter.roster.slots.get(key)) is None:
            return failed > most * (failed + good)
        if Signal.silent not in signs:
            prompt = work.prompt[slot] * (not work.has_fallen_silent(slot))
            good = max(prompt, good * (work.meter.now[Sum.answered, slot] < 0.5))
        failed += max(work.rate(Sum.given_up)[slot] - recent.total(Count.reset) / seconds, 0)
        late, waiting = max(work.rate(Sum.late)[slot], work.newly_stuck(slot)), work.stuck[slot]
        # A caller cannot tell a long request from a hang.
        if not (
            work.meter.roster.is_server[slot] or own_ports_suffer or did or work.keeps_hanging(slot)
        ):
            late = waiting = 0
        # Nor can a server, while it goes on answering others and none of those gets stuck.
        elif work.answers_others(slot) and not (own_ports_suffer or did):
            waiting *= work.keeps_hanging(slot)
        is_displaced = work.displaced(stuck + waiting)[slot] > most
        return bool(is_displaced or failed + late > most * (failed + late + good))

    def of(self, sign: Sign, subject: Subject, *, hits_most: bool) -> Harm:
        signal = sign.signal
        if signal in _HARMLESS:
            return Harm.none
        is_crowd = subject.kind == "port" and not subject.peer
        if is_crowd and signal in _PER_CLIENT and self._hits_few_clients(sign, subject, hits_most):
            return Harm.few_clients
        if signal not in WORK:
            is_delay = signal in _DELAYING
            return (
                Harm.running_out
                if signal in _RUNNING_OUT
                else Harm.some_work
                if is_delay
                else Harm.transfer
            )
        slot = self.work.meter.roster.slots.get(sign.key) if self.work else None
        is_new = slot is None or not (self.work and self.work.meter.has_history[slot])
        if is_new and signal in OPENING and (excuse := self._excuse(sign)):
            return excuse
        if not hits_most:
            return Harm.none if self._shares_a_link(sign, slot) else Harm.some_work
        if self.poll.subjects.is_spare(sign.key, sign.sockets.ends, self.poll.flows.time):
            return Harm.spare
        if self.work and slot is not None:
            if gets_only_checks(self.work.meter, slot) and signal is not Signal.no_ports:
                return Harm.checks
            if self.pools.is_carried(self.work.meter, slot, self.poll.flows.time):
                return Harm.spare
        return Harm.most_work

    def _shares_a_link(self, sign: Sign, slot: int | None) -> bool:
        """Whether answers are slow only by the short wait that any busy link brings."""
        if sign.signal is not Signal.slow or not self.work or slot is None:
            return False
        work = self.work.of(slot)
        rise = work.mean - work.usual
        return (
            rise < HARMFUL_QUEUE_US / 1e6
            and self.poll.links.to(sign.sockets.ends).queue_behind(rise) > 0
        )

    def _excuse(self, sign: Sign) -> Harm | None:
        """For a peer that has failed from the first poll, and has a healthy sibling."""
        recent, ends = self.poll.window.last(), sign.sockets.ends[:1]
        is_well = recent[Count.opened] + recent[Count.moving_seconds] > 0
        is_well &= ~self.poll.subjects.is_server(recent.ends) & (recent.keys != sign.key)
        healthy: Tally = recent.take(is_well & (recent.ends["namespace"] == ends["namespace"][0]))
        is_same_port = (healthy.ends["peer_port"] == ends["peer_port"][0]) | (
            ends["peer_port"][0] == 0
        )
        is_same_peer = shares_a_peer(healthy.ends, ends)
        # A client that calls `localhost` tries both of its addresses.
        twins = is_same_port & is_loopback(healthy.ends) & is_loopback(ends)
        twins &= healthy.ends["family"] != ends["family"][0]
        if 2 * healthy[Count.opened][twins].sum() >= max(
            recent.of(sign.key).total(Count.refused), 1
        ):
            return Harm.none
        is_near = (peer_keys(healthy.ends)[0] == peer_keys(ends)[0]) & ~is_loopback(healthy.ends)
        is_pool = is_near & (healthy.ends["peer_port"] == ends["peer_port"][0])
        return Harm.spare if (twins | is_pool | (is_same_peer & ~is_loopback(ends))).any() else None

    def _hits_few_clients(self, sign: Sign, subject: Subject, hits_most: bool) -> bool:
        """Some client always has a bad link, and any may leave when it likes."""
        ends, recent = sign.sockets.ends, self.poll.window.last().of(sign.key)
        is_outside = subject.port == _SSH or is_public(ends)
        if sign.signal is Signal.reset or (sign.signal is Signal.half_open and is_outside):
            return not hits_most
        is_active = recent[Count.moving_seconds] + recent[Count.stream_seconds] > 0
        clients = np.unique(peer_hashes(ends))
        if sign.signal is Signal.lost:  # chance alone leaves the clients that get little untouched
            share = min(recent.total(Count.light_lost) / max(recent.total(Count.light_sent), 1), 1)
            is_active &= len(clients) < 0.7 * (1 - (1 - share) ** recent[Count.light_sent]).sum()
        others = len(np.setdiff1d(peer_hashes(chosen(recent.ends, is_active)), clients))
        if is_outside:
            return len(clients) <= others or len(np.unique(peer_keys(ends)[0])) < _PUBLIC_NETWORKS
        return sign.signal is not Signal.half_open and others >= max(
            _MANY_CLIENTS, 2 * len(clients)
        )
