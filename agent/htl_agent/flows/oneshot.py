"""A verdict for every flow at once: from saved text, or from watching the kernel for a while."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WRAP, Stat, stack_windows
from htl_agent.flows.classifier import Classifier
from htl_agent.flows.corruption import Damage, as_corrupt, corruption_evidence
from htl_agent.flows.decision import MIN_SEGMENTS
from htl_agent.flows.evidence import Explained, explain
from htl_agent.sources.namespaces.client import Channel, dump_through, fetch_channels
from htl_agent.sources.tcp.filter import SocketFilter
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.sockets import address_of, endpoints, joined
from htl_agent.sources.tcp.ss_clock import EARLIEST_EPOCH
from htl_agent.sources.tcp.ss_text import SavedFlow, read_flows
from htl_agent.sources.tcp.tracker import Flows, FlowTracker

_HORIZON_SECONDS = 10
_BATCH = 4096


def judge_text(
    classifier: Classifier, lines: Iterable[str], origin: str, receiver: Damage | None = None
) -> Iterator[Explained]:
    flows = read_flows(lines, origin)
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
    sent = (flow.stats[-1, Stat.data_segs_out] - flow.stats[:, Stat.data_segs_out]) % WRAP
    recent = np.flatnonzero(flow.times >= flow.times[-1] - _HORIZON_SECONDS)[0]
    first = min(recent, np.flatnonzero(sent >= MIN_SEGMENTS).max(initial=0))
    return flow.times[first:], flow.stats[first:]


def judge_live(classifier: Classifier, sockets: SocketFilter, seconds: int) -> Iterator[Explained]:
    channels = fetch_channels(sockets.settings.namespaces_socket)
    try:
        flows = _watch(sockets, channels, seconds)
    except OSError as error:
        raise InputError(f"cannot list sockets: sock_diag: {error.strerror}") from error
    finally:
        for channel in channels:
            channel.kernel.close()
    containers = {channel.number: channel.name for channel in channels}
    verdicts = classifier.judge(flows.windows)
    for index, ends in enumerate(flows.ends):
        yield explain(verdicts, index, *endpoints(ends), containers.get(int(ends["namespace"])))


def _watch(sockets: SocketFilter, channels: list[Channel], seconds: int) -> Flows:
    dumper, tracker = SocketDumper(), FlowTracker(keep_idle=True)
    started = time.monotonic()
    for second in range(seconds + 1):
        time.sleep(max(0, started + second - time.monotonic()))
        seen = joined([dumper.dump(), *dump_through(channels, dumper)])
        flows = tracker.update(sockets.apply(seen), time.monotonic())
    return flows
