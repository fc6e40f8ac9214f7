"""Findings, and a verdict for every flow: from saved text, or from watching for a while."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.findings import Finding, Observation, with_next_step
from htl_agent.core.findings.guard import Unguarded
from htl_agent.core.findings.resolve import Mute, resolve, worst_first
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WRAP, Stat, State, stack_windows
from htl_agent.flows.causes import corrupt
from htl_agent.flows.corruption.match import Damage, as_corrupt, corruption_evidence
from htl_agent.flows.diagnosis.classifier import Classifier
from htl_agent.flows.diagnosis.decision import MIN_SEGMENTS
from htl_agent.flows.diagnosis.evidence import Explained, explain
from htl_agent.flows.diagnosis.steady import MIN_SNAPSHOTS, least_snapshots
from htl_agent.flows.diagnosis.verdicts import Diagnosis
from htl_agent.flows.engine import Engine
from htl_agent.flows.measure.subjects import PeerNames, PeerSettings
from htl_agent.flows.status import FlowReport
from htl_agent.flows.watch import FlowWatch
from htl_agent.sources.tcp.collector import Sample, SocketCollector
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.sockets import address_of, chosen, endpoints
from htl_agent.sources.tcp.ss_clock import EARLIEST_EPOCH
from htl_agent.sources.tcp.ss_lines import Sighting, sightings
from htl_agent.sources.tcp.ss_snapshots import SavedSnapshots
from htl_agent.sources.tcp.ss_text import SavedFlow, Trails, read_flows
from htl_agent.sources.tcp.tracker import FlowTracker

_LASTING_POLLS = 3
_HEARING_SECONDS = 15  # that a short recording stands for, as no more of it will come
_HORIZON_SECONDS = 10
_BATCH = 4096


class Examination(NamedTuple):
    findings: list[Finding]
    flows: Iterator[Explained]
    advice: str | None = None  # on what would tell more


def judge_text(
    classifier: Classifier, lines: Iterable[str], origin: str, receiver: Damage | None = None
) -> Iterator[Explained]:
    return _judge_saved(classifier, read_flows(lines, origin), origin, receiver)


def findings_in_text(
    classifier: Classifier,
    lines: Iterable[str],
    origin: str,
    peers: PeerSettings | None = None,
    mutes: Sequence[Mute] = (),
) -> list[Finding]:
    """The worst first."""
    return examine_text(classifier, lines, origin, peers, mutes).findings


def examine_text(
    classifier: Classifier,
    lines: Iterable[str],
    origin: str,
    peers: PeerSettings | None = None,
    mutes: Sequence[Mute] = (),
    receiver: Damage | None = None,
) -> Examination:
    trails, saved = Trails(origin), SavedSnapshots(origin)
    found = trails.follow(sightings(lines, origin))
    findings = _lasting(_replay(classifier, saved, found, PeerNames(peers)), mutes)

    def flows() -> Iterator[Explained]:
        yield from _judge_saved(classifier, trails.flows(), origin, receiver)

    if not receiver:
        return Examination(findings, flows(), saved.advice())
    explained = list(flows())
    damaged = {address_of(it.peer): it for it in explained if it.diagnosis == "corrupt"}
    findings = [_as_corrupt(it, damaged) for it in findings]
    return Examination(findings, iter(explained), saved.advice())


def _replay(
    classifier: Classifier, saved: SavedSnapshots, found: Iterable[Sighting], peers: PeerNames
) -> Iterator[list[Observation]]:
    snapshots = saved.read(found)
    first = list(islice(snapshots, MIN_SNAPSHOTS))
    is_lone = len(first) == 1
    tracker = FlowTracker(keep_idle=is_lone, from_birth=is_lone)
    engine = Engine(peers, Unguarded())
    for count, (moment, sockets) in enumerate(chain(first, snapshots), 1):
        is_gone, is_half_open = (
            sockets.ends["state"] == it for it in (State.time_wait, State.syn_recv)
        )
        flows = tracker.update(sockets[~(is_gone | is_half_open)], moment)
        least = min(len(first), least_snapshots(flows.seconds))
        verdicts = classifier.judge(flows.windows)
        verdicts.diagnosis[flows.windows.snapshots < least] = Diagnosis.unknown
        sample = Sample(
            flows, chosen(sockets.ends, is_gone), sockets[is_half_open], spellings=saved.spellings
        )
        # A flow is first judged at the end of these snapshots, which may be the text's end too.
        engine.haste = _HEARING_SECONDS / (1 if count == len(first) else len(first))
        observations = engine.examine([sample], verdicts, least).observations
        if count >= len(first):
            yield observations


def _lasting(polls: Iterable[list[Observation]], mutes: Sequence[Mute]) -> list[Finding]:
    """What shows at the end, or showed for a while, each as it last was at its worst."""
    worst: dict[tuple[str, str], Observation] = {}
    counts: Counter[tuple[str, str]] = Counter()
    latest = set()
    for seen in polls:
        counts.update(latest := {it.key for it in seen})
        for it in seen:
            worst[it.key] = min(it, worst.get(it.key, it), key=lambda it: it.rank)
    kept = [it for key, it in worst.items() if key in latest or counts[key] >= _LASTING_POLLS]
    return worst_first(resolve(kept, mutes))


def _as_corrupt(finding: Finding, damaged: dict[str, Explained]) -> Finding:
    flows = (it for peer, it in damaged.items() if finding.peer in (peer, None))
    if finding.cause != "loss" or not (flow := next(flows, None)):
        return finding
    return msgspec.structs.replace(
        finding,
        cause=corrupt.CAUSE.name,
        title=corrupt.CAUSE.title,
        evidence=with_next_step(flow.evidence, corrupt.NEXT_STEP),
        next_step=corrupt.NEXT_STEP,
    )


def _judge_saved(
    classifier: Classifier, flows: list[SavedFlow], origin: str, receiver: Damage | None
) -> Iterator[Explained]:
    receiving: set[str] = set()
    if receiver and flows:
        _check_overlap(flows, receiver, origin)
        peers = {address_of(flow.peer) for flow in flows}
        receiving = peers & receiver.addresses or peers  # behind NAT it may be any of them
    for start in range(0, len(flows), _BATCH):
        batch = flows[start : start + _BATCH]
        windows = stack_windows([last_seconds(flow) for flow in batch])
        verdicts = classifier.judge(windows)
        for index, flow in enumerate(batch):
            explained = explain(verdicts, index, flow.local, flow.peer)
            suspect = explained.diagnosis in ("loss", "normal") and len(flow.times) > 1
            if receiver and suspect and address_of(flow.peer) in receiving:
                edges = windows.times[index]
                if min(edges[-1], receiver.times[-1]) < EARLIEST_EPOCH:
                    edges = edges + receiver.times[-1] - edges[-1]  # taken to end together
                lost, segments = verdicts.losses[index], explained.measures["segments"]
                if words := corruption_evidence(receiver, edges, lost, segments):
                    explained = as_corrupt(explained, words)
            yield explained


def _check_overlap(flows: list[SavedFlow], receiver: Damage, origin: str) -> None:
    first, last = min(flow.times[0] for flow in flows), max(flow.times[-1] for flow in flows)
    both_dated = min(last, receiver.times[-1]) >= EARLIEST_EPOCH
    if both_dated and not receiver.between(np.array([first - 1, last]), receiver.seconds).any():
        when = time.strftime("%F %T UTC", time.gmtime(last))
        raise InputError(f"{origin}: ends at {when}, a time that the receiver's records lack")


def last_seconds(flow: SavedFlow) -> tuple[Floats, Floats]:
    """Snapshots far apart reach back only as far as a verdict needs."""
    if flow.times[-1] - flow.times[0] <= _HORIZON_SECONDS:
        return flow.times, flow.stats
    sent = (flow.stats[-1, Stat.data_segs_out] - flow.stats[:, Stat.data_segs_out]) % WRAP
    recent = np.flatnonzero(flow.times >= flow.times[-1] - _HORIZON_SECONDS)[0]
    first = min(recent, np.flatnonzero(sent >= MIN_SEGMENTS).max(initial=0))
    return flow.times[first:], flow.stats[first:]


def examine_live(
    classifier: Classifier,
    tcp: TcpSettings,
    seconds: int,
    peers: PeerSettings | None = None,
    mutes: Sequence[Mute] = (),
) -> Examination:
    tracker, polls = FlowTracker(keep_idle=True), []
    watch = FlowWatch(SocketCollector(SocketFilter(tcp)), classifier, PeerNames(peers), Unguarded())
    watch.engine.haste = max(_HEARING_SECONDS / (seconds + 1), 1)
    with closing(watch.collector.kernel) as kernel:
        started = time.monotonic()
        kernel.namespaces.connect(tcp.namespaces_socket, started)
        for second in range(seconds + 1):
            time.sleep(max(0, started + second - time.monotonic()))
            try:
                watch.poll(now := time.monotonic())
            except OSError as error:
                raise InputError(f"cannot list sockets: sock_diag: {error.strerror}") from error
            seen = watch.report or FlowReport.empty()
            is_open = seen.sockets.ends["state"] == State.established
            flows = tracker.update(seen.sockets[is_open], now)
            watch.observations(now)  # which starts the search for their processes
            if kernel.search:
                kernel.search.join()
            polls.append(watch.observations(now))
    verdicts = classifier.judge(flows.windows)
    explained = (
        explain(verdicts, index, *endpoints(ends), seen.containers.get(int(ends["namespace"])))
        for index, ends in enumerate(flows.senders)
    )
    return Examination(_lasting(polls, mutes), explained)
