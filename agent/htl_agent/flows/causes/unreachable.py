"""A peer that has stopped answering."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, Timer
from htl_agent.core.wording import duration, plural, size
from htl_agent.flows.causes import loss
from htl_agent.flows.counts import FULL_SEGMENT_BYTES, Count
from htl_agent.flows.scene import Hit, Rows, Scene, typical

CAUSE = Cause(
    "unreachable",
    "The peer has stopped answering",
    """Connections hold data that they have sent again and again, and have heard nothing back for
5 s. The peer's host is down, or a link, route or firewall between has changed.

If every subject is hit, look at this host's own link. If only old connections are, a NAT or
firewall has forgotten them: turn on TCP keepalive.""",
    explains=("loss", "congested", "connect_timeout", "not_answering", "slow_responses", "reset"),
)

_SILENT_US = 5e6
_LOSSY_SECONDS = 12  # under heavy loss, several tries in a row fail by chance
_OVERLOADED = 0.05  # of the segments
_LEAST_TRIES = 2
_TRIES_IN_SILENCE = 4  # where the text gives no times, so many take some seconds


def find(scene: Scene) -> Iterator[Observation]:
    for hit, rows in scene.hits(scene.flows.sockets.ends, silent(scene)):
        stats = scene.flows.sockets.stats[rows].T
        seconds, waiting = typical(stats[Stat.lastack]) / 1e6, stats[Stat.send_q].sum()
        if is_crowded_out(hit) or (seconds < _LOSSY_SECONDS and hit.was_seen(loss.CAUSE)):
            continue
        span = "" if np.isnan(seconds) else f" for {duration(seconds)}"
        tries = np.nanmax(stats[[Stat.backoff, Stat.retries]])
        yield hit.observe(
            CAUSE,
            hit.stall_severity(np.nan_to_num(seconds)),
            f"Nothing has come back{span} on {plural(len(hit), 'connection')}, which "
            f"{'is' if len(hit) == 1 else 'are'} stuck with {size(waiting)} to send after up to "
            f"{tries:.0f} tries",
            f"`ping {hit.peer}`, and see where `mtr -rw {hit.peer}` ends"
            if hit.subject.peer
            else f"see which clients with `ss -tino {hit.selector}`, then this host's own link",
            sockets=len(hit),
            silent_seconds=seconds,
        )


def is_crowded_out(hit: Hit) -> bool:
    """Whether the subject's other connections get through, on a link that drops a lot."""
    is_overloaded = any(
        it.is_full and it.drop_share > _OVERLOADED for it in (hit.path.outbound, hit.path.inbound)
    )
    return is_overloaded and hit.tally(3).total(Count.acked_steps) > 0


def silent(scene: Scene) -> Rows:
    if not len(rows := scene.holding):
        return rows
    stats = scene.flows.sockets.stats[rows].T
    # Behind a closed window the back-off grows too, but there each probe is answered.
    is_probing = (stats[Stat.unacked] == 0) | (stats[Stat.timer] == Timer.persist)
    was_answered = ~(stats[Stat.lastack] > stats[Stat.lastsnd] + _SILENT_US)
    unanswered = np.where(was_answered, 0, stats[Stat.backoff])
    probes = np.where(np.isnan(stats[Stat.retries]), unanswered, stats[Stat.retries])
    tries = np.where(is_probing, probes, np.fmax(stats[Stat.backoff], stats[Stat.retries]))
    is_silent = (tries >= _LEAST_TRIES) & (stats[Stat.lastack] >= _SILENT_US)
    is_silent |= (tries >= _TRIES_IN_SILENCE) & np.isnan(stats[Stat.lastack])
    # A client's small first request may only be waiting for room in the server's accept queue.
    is_opening = (stats[Stat.bytes_acked] == 1) & (stats[Stat.send_q] < FULL_SEGMENT_BYTES)
    found: Rows = rows[is_silent & ~is_opening]
    return found
