"""How many hosts like today's a service needs. Where that is in doubt, the answer errs upwards."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from htl_agent.latency.status import HostsNeeded

_OVERLOAD_GROWTH = 1.25
_MOST_GROWTH = 4  # at once, so that a wrong counter cannot ask for thousands


class Situation(NamedTuple):
    present: int
    by_load: float | None  # the hosts that the forecast load takes; None without a load curve
    doubt: str | None = None  # why the model is not believed
    missing: str | None = None  # which data is
    incident: str | None = None  # what is wrong that hosts cannot mend
    is_overloaded: bool = False
    is_catching_up: bool = False  # on an overload's backlog
    least: int = 1  # the last answer, while hosts are out of sight or have yet to come
    before_trouble: int = 1  # the hosts before the present breach, or before some went unread
    by_crowd: float = 0  # the hosts that the load in an incident will take once that is over
    uncounted: int = 0  # agents that may have hosts of the service, and have never been read


def hosts_needed(now: Situation) -> HostsNeeded | None:
    """None while any number might be fewer than there are."""
    needed = _for_known_hosts(now)
    if not now.uncounted:
        return needed
    if needed.count <= now.present:
        return None
    return replace(needed, count=min(needed.count + now.uncounted, _MOST_GROWTH * now.present))


def _for_known_hosts(now: Situation) -> HostsNeeded:
    present, kept = now.present, max(now.present, now.before_trouble)
    if now.incident:
        if (for_crowd := min(math.ceil(now.by_crowd), _MOST_GROWTH * present)) > kept:
            why = f"{now.incident}, but the load has also grown"
            return HostsNeeded(for_crowd, present, "incident", why)
        why = f"{now.incident}, and more hosts would not mend that"
        return HostsNeeded(kept, present, "incident", why)
    wanted = max(min(math.ceil(now.by_load or 0), _MOST_GROWTH * present), now.least, 1)
    if now.is_overloaded:
        # Full hosts serve no more than they can, so the counters understate the demand.
        least = present if now.is_catching_up else math.ceil(_OVERLOAD_GROWTH * present)
        why = "An overload has taken latency over the objective"
        return HostsNeeded(max(wanted, least, kept), present, "overload", why)
    if wanted <= kept and now.missing:
        return HostsNeeded(kept, present, "data_missing", f"{now.missing}, so none should go")
    if wanted <= kept and now.doubt:
        return HostsNeeded(kept, present, "unsure", f"{now.doubt}, so none should go")
    return HostsNeeded(wanted, present, "load", "For the load of now and the next five minutes")
