"""Every cause that a finding can have."""

from htl_agent.flows import causes as flows

CAUSES = {cause.name: cause for cause in flows.CAUSES}
