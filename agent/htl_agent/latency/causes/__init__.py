"""The findings about a service, each read off its status."""

from htl_agent.core.findings import Observation
from htl_agent.latency.causes import near_capacity, over_objective, service_down
from htl_agent.latency.status import ServiceStatus

_MODULES = (service_down, over_objective, near_capacity)
CAUSES = tuple(module.CAUSE for module in _MODULES)


def observe(service: ServiceStatus) -> list[Observation]:
    return [seen for module in _MODULES if (seen := module.observe(service))]
