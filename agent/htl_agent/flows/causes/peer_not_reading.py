"""A peer whose application leaves its data unread."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, Timer
from htl_agent.core.wording import duration, plural, size
from htl_agent.flows.causes import unreachable
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Hit, Mask, Scene, mostly, typical
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "peer_not_reading",
    "The peer is not reading",
    """The peer's host answers, but its receive window is closed: its application is not taking the
data. The path is not at fault. It is `info` while data still moves, and a `warning` after 8 s
without any.

Look at the process on the peer: stopped, deadlocked, or waiting for its disk.""",
    explains=("loss", "receive_buffer_small", "send_buffer_small", "congested", "policed"),
)

STALLED_SECONDS = 8
_STALLED_BACKOFF = 5  # as long, where the text gives no times


def find(scene: Scene) -> Iterator[Observation]:
    if not len(rows := scene.holding):
        return
    rows = np.setdiff1d(rows, unreachable.silent(scene), assume_unique=True)
    stats = scene.flows.sockets.stats[rows].T
    is_probing = (stats[Stat.unacked] == 0) | (stats[Stat.timer] == Timer.persist)
    # Pacing and a full local queue use the same timer, with the window open.
    is_closed = is_probing & ~(stats[Stat.snd_wnd] >= stats[Stat.mss])
    is_closed &= ~np.isnan(stats[Stat.snd_wnd]) | (stats[Stat.rwnd_limited] > 0)
    # A receiver that is out of memory closes its window on data that is already in flight.
    is_dropped = (stats[Stat.snd_wnd] == 0) & (stats[Stat.unacked] > 0) & (stats[Stat.lost] > 0)
    is_stalled = (stats[Stat.lastsnd] >= STALLED_SECONDS * 1e6) | (
        stats[Stat.backoff] >= _STALLED_BACKOFF
    )
    stalled = rows[(is_closed | is_dropped) & is_stalled]
    for hit, own in scene.hits(scene.flows.sockets.ends, stalled):
        seconds = typical(scene.stat(Stat.lastsnd)[own]) / 1e6
        waiting, span = scene.stat(Stat.send_q)[own].sum(), ""
        if seconds >= STALLED_SECONDS:
            span = f" for {duration(seconds)}"
        drops = ", and it drops what was in flight" * bool(is_dropped[np.isin(rows, own)].any())
        lately = hit.tally(STALLED_SECONDS)
        yield hit.observe(
            CAUSE,
            hit.severity(chosen(lately.ends, lately[Count.acked_steps] > 0)),
            f"The peer's receive buffer has been full{span} on {plural(len(hit), 'connection')}"
            f"{drops}; {size(waiting)} wait to be sent",
            _next_step(hit),
            sockets=len(hit),
            stalled_seconds=seconds,
        )
    yield from _slow(scene)


def _slow(scene: Scene) -> Iterator[Observation]:
    is_idle = (scene.window(Stat.unacked) == 0) & (scene.window(Stat.notsent) > 0)
    for hit, _ in scene.hits(scene.flows.senders, window_limited(scene) & mostly(is_idle)):
        if (CAUSE.name, hit.subject.name) not in scene.samples:
            evidence = (
                f"The peer reads more slowly than this host sends, on {plural(len(hit), 'flow')}"
            )
            yield hit.observe(CAUSE, "info", evidence, _next_step(hit), sockets=len(hit))


def window_limited(scene: Scene) -> Mask:
    """The senders that waited for their receiver's window most of the time."""
    waited = scene.growth(Stat.rwnd_limited)
    return scene.mature & (waited > 1e6) & (2 * waited > scene.growth(Stat.busy))


def _next_step(hit: Hit) -> str:
    return f"on {hit.peer}, find the process with a large Recv-Q in `ss -tnp`"
