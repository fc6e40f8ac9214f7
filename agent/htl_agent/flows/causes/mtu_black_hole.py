"""A hop that drops full-sized packets and does not say so."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import plural
from htl_agent.flows.causes import loss, unreachable
from htl_agent.flows.counts import FULL_SEGMENT_BYTES, Count
from htl_agent.flows.ledger import RECENT_SECONDS
from htl_agent.flows.scene import Hit, Scene, typical
from htl_agent.flows.subjects import shares_a_peer
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "mtu_black_hole",
    "Large packets vanish, small ones pass",
    """Connections open, then stall on their first full-sized segment, while small packets still
get through. A hop has a smaller MTU, and the ICMP message that would say so is filtered.

Let ICMP "fragmentation needed" and "packet too big" through, or clamp the MSS at the tunnel. Until
then, `sysctl net.ipv4.tcp_mtu_probing=1` makes connections find the size by themselves.""",
    explains=(*unreachable.CAUSE.explains, "unreachable", "peer_not_reading", "close_wait_leak"),
)

_LEAST_BACKOFF = 3
_LEAST_STALL_US = 600_000  # the first two time-outs
_PASSING_POLLS = 3
_LOSSY_SEGMENTS, _LOSSY_SHARE = 10, 0.02
_MANY, _SURE_BACKOFF = 3, 6
_HEADER_BYTES = 24  # of TCP with timestamps, beyond those of a ping


def find(scene: Scene) -> Iterator[Observation]:
    if not len(rows := scene.holding):
        return
    stats = scene.flows.sockets.stats
    is_stuck = (stats[rows, Stat.backoff] >= _LEAST_BACKOFF) & (stats[rows, Stat.unacked] > 0)
    rows = rows[is_stuck & ~(stats[rows, Stat.snd_wnd] == 0)]
    for hit, own in scene.hits(scene.flows.sockets.ends, rows):
        stuck = stats[own].T
        is_large = stuck[Stat.send_q] - stuck[Stat.notsent] >= FULL_SEGMENT_BYTES
        if is_large.mean() < 0.9 or not _small_packets_pass(scene, hit, stuck):
            continue
        mss, seconds = typical(stuck[Stat.mss]), np.nanmax(stuck[Stat.lastack], initial=0) / 1e6
        yield hit.observe(
            CAUSE,
            hit.stall_severity(min(seconds, RECENT_SECONDS), Count.full_acked_steps),
            f"Segments of {mss:,.0f} bytes never arrive on {plural(len(hit), 'connection')}, "
            "though small packets get through",
            f"`ping -M do -s {mss + _HEADER_BYTES:.0f} {hit.peer}`, then with smaller sizes",
            sockets=len(hit),
            mss_bytes=mss,
        )


def _small_packets_pass(scene: Scene, hit: Hit, stuck: Floats) -> bool:
    lately = hit.tally(_PASSING_POLLS)
    passing = chosen(lately.ends, lately[Count.full_acked_steps] > 0)
    if shares_a_peer(hit.ends, passing).mean() > 0.5:
        return False
    if not hit.is_server and hit.path.outbound.rates[-_PASSING_POLLS:].any():
        return False  # they reach another port of the peer
    # Under heavy loss, a few tries in a row fail by chance.
    earlier = stuck[Stat.retrans] - stuck[Stat.backoff]
    was_lossy = earlier > np.maximum(_LOSSY_SEGMENTS, _LOSSY_SHARE * stuck[Stat.data_segs_out])
    may_be_chance = len(hit) < _MANY and (was_lossy & (stuck[Stat.backoff] < _SURE_BACKOFF)).all()
    if may_be_chance or hit.was_seen(loss.CAUSE):
        return False
    if (stuck[Stat.bytes_acked] < stuck[Stat.mss]).mean() > 0.5:
        return True  # the handshake passed, and no full segment ever has
    # In a cut, nothing more is heard from the peer once a connection has begun to back off.
    stalled = np.nanmax(stuck[Stat.lastsnd], initial=0) + _LEAST_STALL_US
    since = (scene.stat(Stat.lastack) < stalled) & (scene.stat(Stat.rtt) > 0)
    is_heard = shares_a_peer(hit.ends, chosen(scene.flows.sockets.ends, since))
    return bool(is_heard.mean() > 0.5)
