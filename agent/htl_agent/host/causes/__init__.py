"""What the host itself is short of. Each cause is a module with its rule and words."""

from dataclasses import replace

from htl_agent.core.findings import Observation
from htl_agent.host.causes import cpu, disk, memory, network, throttled, unusual
from htl_agent.host.scene import Scene

_RULES = (cpu, memory, disk, network, throttled, unusual)
CAUSES = tuple(rule.CAUSE for rule in _RULES)


def observe(scene: Scene) -> list[Observation]:
    seen = [it for rule in _RULES for it in rule.find(scene)]
    also = f". Out of line: {scene.outlier_words()}" if scene.outliers else ""
    return [
        it if it.cause is unusual.CAUSE else replace(it, evidence=it.evidence + also) for it in seen
    ]
