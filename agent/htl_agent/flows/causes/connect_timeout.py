"""Connections that get no answer to their SYN."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.core.wording import duration, plural
from htl_agent.flows.causes.connect_refused import falls_back
from htl_agent.flows.causes.loss import openings_look_random
from htl_agent.flows.counts import Count
from htl_agent.flows.ledger import Tally
from htl_agent.flows.scene import Hit, Scene
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "connect_timeout",
    "Connecting times out",
    """Attempts to connect get no answer, and wait a second or more to try again. If none gets
through, the peer is down or a firewall drops them. If some do, its accept queue is probably
overflowing, which the agent on that host reports as `accept_queue_full`.""",
    explains=("slow_responses", "not_answering", "connect_refused"),
)

_LEAST_ATTEMPTS = 3
_ENOUGH_ATTEMPTS = 10
_LEAST_SHARE = 0.02
_QUEUE_SHARE = 0.25  # up to so many attempts can be lost in a full queue
_LEAST_WITHOUT_TIMERS = 10
_LONE_RETRIES = 3  # a single connection that has tried so often


def find(scene: Scene) -> Iterator[Observation]:
    retries = np.fmax(scene.stat(Stat.retrans), scene.stat(Stat.retries))
    is_waiting = (scene.states == State.syn_sent) & (retries > 0)
    for hit, rows in scene.hits(scene.flows.sockets.ends, is_waiting):
        yield from _judge(hit, len(hit), retries[rows].max() >= _LONE_RETRIES)
    # Text without timers shows no retries. Many attempts and no connection tell the same.
    ends, connected = scene.flows.sockets.ends, None
    for hit, _ in scene.hits(ends, (scene.states == State.syn_sent) & np.isnan(retries)):
        if len(hit) >= _LEAST_WITHOUT_TIMERS:
            if connected is None:
                connected = scene.subjects.keys(chosen(ends, scene.states == State.established))
            if hit.key not in connected:
                yield from _judge(hit, len(hit), True)
    for count in Count.syn_retried, Count.opening_stalled, Count.abandoned:
        for hit, _ in scene.tallies(count, _LEAST_ATTEMPTS):
            if (CAUSE.name, hit.subject.name) not in scene.samples:
                yield from _judge(hit, 0, False)


def _judge(hit: Hit, waiting: int, has_waited_long: bool) -> Iterator[Observation]:
    tally, lately = hit.tally(), hit.tally(5)
    opened = tally.total(Count.opened)
    delayed = max(waiting, tally.total(Count.syn_retried) + tally.total(Count.opening_resent))
    abandoned = 0 if lately.total(Count.opened) else tally.total(Count.abandoned)
    failed = max(delayed, 0 if falls_back(hit, abandoned) else abandoned)
    if failed < max(_LEAST_ATTEMPTS, _LEAST_SHARE * opened) and not (
        has_waited_long and not opened
    ):
        return
    is_few = failed < min(_ENOUGH_ATTEMPTS, _QUEUE_SHARE * opened)  # too few to tell from loss
    if is_few or (opened and openings_look_random(tally)):
        return
    if not waiting and not _trouble(lately) and lately.total(Count.opened) * failed > 6 * opened:
        return  # enough have opened cleanly since
    # Those that got through only on a later try are among the opened.
    promptly = lately.total(Count.opened) - lately.total(Count.syn_retried)
    stops_most = max(waiting, _trouble(lately)) > promptly
    is_mild = failed < _QUEUE_SHARE * opened and hit.path.is_full
    span = f" in {duration(round(tally.seconds))}" if tally.seconds else ""
    yield hit.observe(
        CAUSE,
        "critical" if stops_most else "info" if is_mild else "warning",
        f"{plural(failed, 'attempt')} to connect got no answer{span}; {opened:,.0f} got through, "
        f"and {waiting:,} are waiting",
        f"on the peer, compare Recv-Q with Send-Q in `ss -ltn sport = :{hit.subject.port}`"
        if lately.total(Count.opened)
        else f"`ping {hit.peer}`, then look for a firewall rule on the way",
        failed=failed,
        opened=opened,
    )


def _trouble(tally: Tally) -> float:
    retried = tally.total(Count.syn_retried) + tally.total(Count.opening_resent)
    return max(retried, tally.total(Count.abandoned))
