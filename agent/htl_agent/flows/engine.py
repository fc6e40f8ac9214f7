"""From one sample of the sockets after another to what is observed: measure, detect, attribute.

The same code serves the live agent, recordings and saved text.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType

import numpy as np

from htl_agent.core.findings import Finding, Harm, Observation, Subject
from htl_agent.core.findings.guard import Guard
from htl_agent.core.findings.sequential import THRESHOLD
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.causes import MODULES
from htl_agent.flows.causes.trouble import Dependency, Trouble, Words
from htl_agent.flows.detect import Detector, Evidence
from htl_agent.flows.diagnosis.verdicts import Verdicts
from htl_agent.flows.measure import limits, openings, path, policer, stalls
from htl_agent.flows.measure.baselines import Baselines
from htl_agent.flows.measure.context import Context
from htl_agent.flows.measure.counts import counts_of
from htl_agent.flows.measure.damage import DamageSeen
from htl_agent.flows.measure.datagrams import DatagramWatch
from htl_agent.flows.measure.harm import ANSWERING, OPENING, WORK, Harms
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.subjects import PeerNames, Subjects
from htl_agent.flows.measure.window import Window
from htl_agent.flows.measure.work.dependencies import dependencies
from htl_agent.flows.measure.work.meter import Doubt, WorkMeter, WorkPoll, owner_keys
from htl_agent.flows.measure.work.pools import Pools
from htl_agent.flows.measure.work.replicas import Replicas
from htl_agent.flows.measure.work.signs import WorkSigns
from htl_agent.flows.measure.work.wiped import WipedSockets
from htl_agent.sources.tcp.collector import Sample
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, chosen
from htl_agent.sources.tcp.steps import NO_STEPS

_INFERRED = [Signal.changed]
_LOOKUPS = frozenset([Signal.lookups])

_Alarms = dict[int, dict[Signal, Evidence]]  # by the subject's key
_Measure = Callable[[Context], Iterable[Sign]]
_OF_SOCKETS: tuple[_Measure, ...] = (
    *(openings.refusals, openings.resets, openings.time_outs, openings.accept_queues),
    *(openings.handshakes, openings.local_ports, stalls.senders, stalls.readers),
    *(stalls.jammed_buffers, stalls.unclosed, path.light_losses, path.gaps, path.queued_requests),
)
_OF_SENDERS: tuple[_Measure, ...] = (
    *(path.diagnosed, path.full_links, policer.policers),
    *(limits.receive_windows, limits.send_buffers, limits.small_writes),
)
_NAMERS = {signal: [it for it in MODULES if signal in it.SIGNALS] for signal in Signal}
_CLAIMERS = [it for it in MODULES if hasattr(it, "behind")]
_LATELY_SECONDS = 2.5
_NAMING_SECONDS = 20


@dataclass
class Examined:
    work: list[WorkPoll] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    sockets: dict[tuple[str, str], Ends] = field(default_factory=dict)  # by cause and subject
    silences: dict[int, float] = field(default_factory=dict)  # seconds with next to no answer
    waits: list[tuple[Subject, Subject]] = field(default_factory=list)  # a port, for a peer

    @property
    def callers(self) -> dict[str, set[int]]:
        """The ports that wait for each peer."""
        callers: dict[str, set[int]] = {}
        for port, peer in self.waits:
            callers.setdefault(peer.name, set()).add(port.port or 0)
        return callers


class Engine:
    """Without a `meter`, as for saved text, work is judged by the sockets' states alone."""

    def __init__(
        self,
        peers: PeerNames,
        guard: Guard,
        meter: WorkMeter | None = None,
        processes: Callable[[int, Ends], frozenset[str] | None] = lambda *_: frozenset(),
    ) -> None:
        self.subjects, self.baselines, self.window = Subjects(peers), Baselines(), Window()
        self.meter, self._run = meter, guard.run
        self.replicas = Replicas()
        self.haste = 1.0  # the seconds that each one counts as, in a short recording
        self.listeners = NO_SOCKETS.ends
        self._processes = processes
        self._signals, self._harm = Detector(), Detector()
        self._datagrams, self._pools, self._wiped = DatagramWatch(), Pools(), WipedSockets()
        self._troubled_at: dict[int, float] = {}
        self._named: dict[tuple[int, Signal], tuple[ModuleType, Words]] = {}

    @property
    def has_doubts(self) -> bool:
        return bool(self._signals.evidence)

    def examine(
        self,
        samples: Sequence[Sample],
        verdicts: Verdicts,
        least_snapshots: int,
        damage: DamageSeen | None = None,
        findings: Sequence[Finding] = (),
    ) -> Examined:
        """Several samples are those of a calm host, and all but the last count by their steps."""
        sample, flows = samples[-1], samples[-1].flows
        self.subjects.spellings, self.subjects.names = sample.spellings, sample.names
        self.listeners = chosen(flows.sockets.ends, flows.states == State.listen)
        self.subjects.update(self.listeners, flows.time, sample.ports)
        polls = [it for each in samples if (it := self._run("work", self._measure_work, each))]
        poll = self._measure_traffic(samples, verdicts, least_snapshots, damage)
        signs = [sign for _, found in polls for sign in found]
        measures = (
            *_OF_SOCKETS,
            *(_OF_SENDERS if len(flows.senders) else ()),
            self._datagrams.signs,
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            for measure in measures:
                signs += self._run(measure.__name__, _signs_of, measure, poll) or ()
            if sample.names.cluster:
                signs = [self._unless_excused(it) for it in signs]
            self._signals.update(signs, poll.seconds or 1, self.haste)
            examined = Examined([work.poll for work, _ in polls])
            if self._signals.evidence or self._harm.evidence:
                self._attribute(poll, polls[-1][0] if polls else None, findings, examined)
            elif self.meter:
                self.meter.doubt = np.zeros_like(self.meter.doubt)
        return examined

    def _unless_excused(self, sign: Sign) -> Sign:
        """Its trials stay, so that what was gathered before fades."""
        if sign.events == 0:
            return sign
        # An agent that is away has alerts of its own, and is away in every upgrade.
        reads_an_agent = self.meter and 0 < sign.sockets.ends["peer_port"][0] == self.meter.own_port
        if not (reads_an_agent or self.subjects.is_excused(sign.key, sign.sockets.ends)):
            return sign
        return sign._replace(events=0, trials=sign.trials or 1)

    def _measure_work(self, sample: Sample) -> tuple[WorkSigns, list[Sign]] | None:
        if not self.meter:
            return None
        steps = sample.flows.steps
        if (steps.is_closed & (steps.now[:, Stat.segs_in] == 0)).any():
            self._wiped.restore(
                steps, ~self.subjects.is_server(steps.ends), self.meter, sample.flows.time
            )
        poll = self.meter.update(sample, self.subjects)
        if not len(self.meter.roster):
            return None
        self.replicas.update(self.meter, self.subjects, poll.time)
        work = WorkSigns(self.meter, poll)
        signs = list(work)
        self.meter.learn(work.poll)
        return work, signs

    def _measure_traffic(
        self,
        samples: Sequence[Sample],
        verdicts: Verdicts,
        snapshots: int,
        damage: DamageSeen | None,
    ) -> Context:
        sample, time = samples[-1], samples[-1].flows.time
        steps = sum((it.flows.steps for it in samples), NO_STEPS)
        seconds, is_server = (
            sum(it.flows.seconds for it in samples),
            self.subjects.is_server(steps.ends),
        )
        keys, counts = (
            self.subjects.keys(steps.ends, is_server),
            counts_of(steps, is_server, sample),
        )
        if self.window.add(seconds, steps.ends, keys, counts, steps.now[:, Stat.minrtt]):
            since = time - self.window.blocks[-1].seconds
            self._troubled_at = {key: at for key, at in self._troubled_at.items() if at >= since}
            self.baselines.learn(self.window.blocks[-1], self.subjects, self._troubled_at)
        datagrams = [it.datagrams for it in samples if it.datagrams]
        return Context(
            *(sample, seconds, verdicts, self.subjects, self.window, self.baselines, snapshots),
            *(self._signals.suspects(), datagrams, damage),
        )

    def _attribute(
        self, poll: Context, work: WorkSigns | None, findings: Sequence[Finding], examined: Examined
    ) -> None:
        evidence, harms = self._signals.evidence, Harms(poll, work, self._pools)
        alarms = {
            key: {signal: it for signal, it in of.items() if it.test.is_alarmed}
            for key, of in evidence.items()
        }
        alarms = {key: of for key, of in alarms.items() if of}
        self._named = {at: it for at, it in self._named.items() if at[1] in alarms.get(at[0], ())}
        slots, tied = work.meter.roster.slots if work else {}, {}
        if work:
            self._note_doubts(work.meter, poll.flows.time)
            tied = self._run("dependencies", dependencies, work, self._processes_of) or {}
            examined.waits = list(self._waits(work.meter, tied, alarms))
        keys = work.meter.roster.keys if work else []
        waited_for = {
            keys[it] for port, peers in tied.items() if keys[port] in alarms for it in peers
        }
        most = []
        for key, of_subject in evidence.items():
            lately = {
                signal: it.sign
                for signal, it in of_subject.items()
                if signal in WORK
                and it.test.quiet_seconds < max(_LATELY_SECONDS, 2 * it.test.usual_gap)
            }
            hits_most = bool(lately) and self._run(
                "harm", harms.hits_most, key, lately, key in waited_for, self._hits_most(key)
            )
            if hits_most:
                most.append(Sign(Signal.most, key, next(iter(lately.values())).sockets))
        self._harm.update(most, poll.seconds or 1, self.haste)
        for key, of_subject in alarms.items():
            subject = self.subjects.of(key, next(iter(of_subject.values())).sign.sockets.ends)
            slot, behind = slots.get(key), []
            for peer in tied.get(slot, ()) if work and slot is not None else ():
                if work and keys[peer] in alarms:
                    name = self.subjects.of(keys[peer], work.meter.roster.ends[peer:]).name
                    behind.append(Dependency(name, work.of(peer), frozenset(alarms[keys[peer]])))
            if work and slot is not None and work.meter.roster.is_server[slot]:
                resolvers = self._resolvers(alarms, work.meter.roster.ends[slot : slot + 1])
                behind += [Dependency(it.name, None, _LOOKUPS) for it in resolvers]
            own = work.of(slot) if work and slot is not None else None
            trouble = Trouble(Signal.most, key, subject, poll, alarms, own, behind, findings)
            self._name(trouble, harms, examined)
            if (
                work
                and slot is not None
                and (silence := _silence(of_subject) * work.has_stopped(slot))
            ):
                examined.silences[key] = silence

    def _waits(
        self, meter: WorkMeter, tied: dict[int, list[int]], alarms: _Alarms
    ) -> Iterator[tuple[Subject, Subject]]:
        """Also where only another host's agent is sure yet that the port or the peer is harmed."""
        roster = meter.roster
        for port in np.flatnonzero(roster.is_server & (meter.doubt > 0)).tolist():
            own, *peers = (
                self.subjects.of(roster.keys[it], roster.ends[it:])
                for it in (port, *tied.get(port, ()))
            )
            peers += self._resolvers(alarms, roster.ends[port : port + 1])
            yield from ((own, peer) for peer in peers)

    def _resolvers(self, alarms: _Alarms, port: Ends) -> list[Subject]:
        asked = {
            key: of[Signal.lookups].sign.sockets.ends
            for key, of in alarms.items()
            if Signal.lookups in of
        }
        return [
            self.subjects.of(key, ends)
            for key, ends in asked.items()
            if not ends["inode"][0] or owner_keys(ends)[0] == owner_keys(port)[0]
        ]

    def _name(self, trouble: Trouble, harms: Harms, examined: Examined) -> None:
        hits_most, worst = self._hits_most(trouble.key), None
        for signal, it in sorted(trouble.alarms[trouble.key].items(), key=_by_signal):
            alarm = replace(trouble, signal=signal)
            harm = self._run("harm", harms.of, it.sign, trouble.subject, hits_most=hits_most)
            seen, ends = self._observation(alarm, harm or Harm.some_work)
            _add(examined, seen, ends)
            if seen.severity != "info":
                self._troubled_at[trouble.key] = trouble.poll.flows.time
            if signal in ANSWERING | OPENING and (not worst or seen.rank < worst[1].rank):
                worst = alarm, seen
        for module in _CLAIMERS if worst else ():
            if worst and (words := self._run(module.CAUSE.name, module.behind, worst[0])):
                _add(examined, *_observed(module, worst[0], worst[1].harm, words))

    def _observation(self, alarm: Trouble, harm: Harm) -> tuple[Observation, Ends]:
        """An alarm keeps its name in a lull and once it is old, since what told its cause from
        another fades first as the fault is mended."""
        place = alarm.key, alarm.signal
        if not (known := self._named.get(place)) or not alarm.test.quiet_seconds:
            named = self._describe(alarm)
            if not known or named[0] is known[0] or alarm.test.seconds < _NAMING_SECONDS:
                self._named[place] = named
        module, words = self._named[place]
        return _observed(module, alarm, harm, words)

    def _describe(self, alarm: Trouble) -> tuple[ModuleType, Words]:
        """An alarm is never lost for want of words."""
        for module in _NAMERS[alarm.signal]:
            if words := self._run(module.CAUSE.name, module.describe, alarm):
                return module, words
        return module, Words(module.CAUSE.title, "read the agent's log")

    def _hits_most(self, key: int) -> bool:
        return key in self._harm.evidence and self._harm.evidence[key][Signal.most].test.is_alarmed

    def _note_doubts(self, meter: WorkMeter, time: float) -> None:
        meter.doubt = np.zeros_like(meter.doubt)
        for key, of_subject in self._signals.evidence.items():
            tests = [it.test for signal, it in of_subject.items() if signal in WORK]
            if tests and (slot := meter.roster.slots.get(key)) is not None:
                doubt = (
                    Doubt.suspect if max(it.score for it in tests) > THRESHOLD / 4 else Doubt.some
                )
                if any(it.is_alarmed for it in tests):
                    doubt = Doubt.critical if self._hits_most(key) else Doubt.troubled
                if [signal for signal, it in of_subject.items() if it.test.is_alarmed] == _INFERRED:
                    doubt = Doubt.troubled  # it may be a release, so in the end it becomes usual
                meter.doubt[slot] = doubt
        self._pools.update(meter, time)

    def _processes_of(self, slot: int) -> frozenset[str] | None:
        roster = self.meter.roster if self.meter else None
        return self._processes(roster.keys[slot], roster.ends[slot : slot + 1]) if roster else None


def _signs_of(measure: _Measure, poll: Context) -> list[Sign]:
    return list(measure(poll))


def _silence(alarms: dict[Signal, Evidence]) -> float:
    hung, given_up = alarms.get(Signal.hung), alarms.get(Signal.given_up)
    return max(
        hung.sign.facts["silent_seconds"] if hung else 0, given_up.test.seconds if given_up else 0
    )


def _by_signal(item: tuple[Signal, Evidence]) -> int:
    return item[0].value


def _observed(
    module: ModuleType, it: Trouble, harm: Harm, words: Words
) -> tuple[Observation, Ends]:
    seen = Observation(
        module.CAUSE, it.subject, harm, words.evidence, words.next_step, words.measures
    )
    return seen, it.ends if words.culprit is None else words.culprit


def _add(examined: Examined, seen: Observation, ends: Ends) -> None:
    examined.observations.append(seen)
    examined.sockets.setdefault(seen.key, ends)
