"""The status as Prometheus metrics. Each scrape starts afresh, so what is gone leaves with it."""

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client.core import Metric as Family
from prometheus_client.exposition import generate_latest

from htl_agent.web.metrics import agent, findings, flows, host, latency, responses
from htl_agent.web.metrics.table import Buckets, Sample
from htl_agent.web.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PARTS = (findings, flows, responses, host, latency, agent)
METRICS = {key: metric for part in _PARTS for key, metric in part.METRICS.items()}


class _Family:
    def __init__(self, key: str, samples: list[Sample]) -> None:
        metric = METRICS[key]
        self._family = Family(metric.name.removesuffix("_total"), metric.meaning, metric.kind)
        add = self._family.add_sample
        for _, value, *labels in samples:
            named = dict(zip(metric.labels, labels, strict=True))
            if isinstance(value, Buckets):
                for bound, count in zip((*value.bounds, "+Inf"), value.counts, strict=True):
                    add(f"{metric.name}_bucket", named | {"le": str(bound)}, count)
                add(f"{metric.name}_count", named, value.counts[-1])
                add(f"{metric.name}_sum", named, value.total)
            else:
                add(metric.name, named, value)

    def collect(self) -> Iterable[Family]:
        return [self._family]


# Most metrics are the same from one scrape to the next, and writing them out is the larger cost.
_written: dict[str, tuple[list[Sample], bytes]] = {}


def exposition(status: Status) -> bytes:
    by_metric = defaultdict(list)
    for part in _PARTS:
        for sample in part.samples(status):
            by_metric[sample[0]].append(sample)
    texts = []
    for key, samples in by_metric.items():
        if (known := _written.get(key)) is None or known[0] != samples:
            known = _written[key] = samples, generate_latest(_Family(key, samples))
        texts.append(known[1])
    return b"".join(texts)
