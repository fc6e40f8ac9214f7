"""Why connections are slow, stuck or failing. Each cause is a module with its rule and words."""

from htl_agent.core.findings import Observation
from htl_agent.flows.causes import (
    accept_queue_full,
    close_wait_leak,
    congested,
    connect_refused,
    connect_timeout,
    corrupt,
    duplicate,
    inbound_loss,
    jitter,
    loss,
    mtu_black_hole,
    nagle_delay,
    not_reading,
    peer_not_reading,
    policed,
    ports_exhausted,
    receive_buffer_small,
    reorder,
    reset,
    send_buffer_small,
    unreachable,
)
from htl_agent.flows.scene import Scene

# Of two causes that explain each other, the earlier wins.
_RULES = (
    accept_queue_full,
    ports_exhausted,
    mtu_black_hole,
    corrupt,
    policed,
    not_reading,
    peer_not_reading,
    loss,
    unreachable,
    connect_timeout,
    connect_refused,
    reset,
    duplicate,
    congested,
    nagle_delay,
    jitter,
    reorder,
    inbound_loss,
    close_wait_leak,
    receive_buffer_small,
    send_buffer_small,
)
CAUSES = tuple(rule.CAUSE for rule in _RULES)


def observe(scene: Scene) -> list[Observation]:
    return [seen for rule in _RULES for seen in rule.find(scene)]
