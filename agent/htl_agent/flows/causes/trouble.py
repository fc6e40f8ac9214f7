"""All that a cause may read: one alarm on one subject. A cause only puts it into words."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from htl_agent.core.findings import Finding, Subject
from htl_agent.core.findings.sequential import SequentialTest
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import duration, percent, plural
from htl_agent.flows.detect import Evidence
from htl_agent.flows.measure.context import Context, typical
from htl_agent.flows.measure.counts import Count
from htl_agent.flows.measure.link import Link
from htl_agent.flows.measure.signs import Signal
from htl_agent.flows.measure.subjects import is_local
from htl_agent.flows.measure.window import RECENT_SECONDS, Tally
from htl_agent.flows.measure.work.signs import Work
from htl_agent.sources.tcp.sockets import Ends, endpoint


class Words(NamedTuple):
    evidence: str
    next_step: str
    measures: dict[str, float] = {}  # noqa: RUF012
    culprit: Ends | None = None  # the sockets whose process to name, if not the subject's


class Dependency(NamedTuple):
    name: str
    work: Work | None
    signals: frozenset[Signal]


@dataclass(frozen=True)
class Trouble:
    signal: Signal
    key: int
    subject: Subject
    poll: Context
    alarms: Mapping[int, Mapping[Signal, Evidence]]  # of every subject
    work: Work | None  # None in saved text, and for a subject that nobody asks anything
    dependencies: Sequence[Dependency]  # that are in trouble too, the likeliest first
    findings: Sequence[Finding]  # that are open, in any pipeline

    def other(self, *signals: Signal) -> "Trouble | None":
        """The subject's first alarm among these."""
        found = next((it for it in signals if it in self.alarms[self.key]), None)
        return replace(self, signal=found) if found else None

    @property
    def test(self) -> SequentialTest:
        return self.alarms[self.key][self.signal].test

    @property
    def facts(self) -> Mapping[str, float]:
        return self.alarms[self.key][self.signal].sign.facts

    @property
    def ends(self) -> Ends:
        return self.alarms[self.key][self.signal].sign.sockets.ends

    def stat(self, stat: Stat) -> Floats:
        return self.alarms[self.key][self.signal].sign.sockets.stats[:, stat]

    def typical(self, stat: Stat) -> float:
        return typical(self.stat(stat))

    def recent(self, seconds: float = RECENT_SECONDS) -> Tally:
        return self.poll.window.last(seconds).of(self.key)

    @property
    def link(self) -> Link:
        return self.poll.links.to(self.ends)

    @property
    def is_server(self) -> bool:
        return self.subject.kind == "client" or not self.subject.peer

    @property
    def peer(self) -> str:
        """An address to put in a command: the peer's, or that of one of the clients."""
        ends = self.ends
        if self.is_server and is_local(ends[:1])[0]:  # a probe has no path to look at
            clients = self.recent()
            rtts = clients[Count.rtt] / clients[Count.moving_seconds].clip(1e-9)
            if (rtts := rtts * ~is_local(clients.ends)).any():
                ends = clients.ends[rtts.argmax() :]
        return shlex.quote(self.poll.subjects.peer_of(ends))

    def on_peer(self, step: str) -> str:
        """Nothing runs at a Service's address, and its pods may have another port."""
        namespace, is_service, name = self.subject.name.partition(":")[0].partition("/svc/")
        if is_service:
            return f"see which pods it has with `kubectl -n {namespace} describe service {name}`"
        return f"on {self.peer}, {step}"

    @property
    def selector(self) -> str:
        """The filter that makes `ss` list its sockets."""
        peer, port = self.subject.peer, self.subject.port
        if self.is_server or not peer:
            return f"sport = :{port}"
        return f"dst {shlex.quote(endpoint(peer, port) if port else peer)}"

    def counted(self, noun: str = "connection") -> str:
        return plural(len(self.ends), noun)

    def rtt_words(self, seconds: float) -> str:
        usual = self.poll.baselines.usual(self.key)
        return f"RTT {duration(seconds)}" + (f", usually {duration(usual.rtt)}" if usual else "")

    def resent_words(self, resent: float, sent: float, seconds: float) -> str:
        usual = self.poll.baselines.usual(self.key)
        span = within(seconds) or " over their lifetime"
        words = f"{percent(resent / max(sent, 1))} of {sent:,.0f} segments were retransmitted{span}"
        return words + (f", usually {percent(usual.resent)}" if usual else "")

    def of_diagnosed(self, evidence: str, next_step: str, **measures: float) -> Words:
        """For a signal that comes from the flows' verdicts."""
        flows = f"on {len(self.ends):,} of {plural(self.facts['judged'], 'sending flow')}"
        measures |= {"flows": len(self.ends), "segments": self.facts["segments"]}
        return Words(f"{evidence}, {flows}", next_step, measures)

    def share_words(self, fact: str, what: str) -> str:
        segments = self.facts["segments"]
        share = percent(self.facts[fact] / max(segments, 1))
        return f"{share} of {segments:,.0f} segments {what}{within(self.facts['seconds'])}"

    def meanwhile(self) -> dict[str, str]:
        """A clause for each troubled dependency, with what to do about it."""
        return {_clause(it): f"look at {it.name} first" for it in self.dependencies[:3]}


def within(seconds: float) -> str:
    return f" in {duration(round(seconds))}" if seconds >= 0.5 else ""


def _clause(it: Dependency) -> str:
    if it.signals & {Signal.hung, Signal.given_up, Signal.silent}:
        return f"{it.name} is not answering"
    if Signal.backlog in it.signals:
        return f"{it.name} is slow"
    if it.signals & {Signal.slow, Signal.late} and it.work and it.work.usual:
        return f"{it.name} rose from {it.work.usual_words} to {duration(it.work.mean)}"
    return f"{'look-ups at' if Signal.lookups in it.signals else 'calls to'} {it.name} fail"
