"""The status as Prometheus metrics. Each scrape starts afresh, so what is gone leaves with it."""

from collections.abc import Iterable

from prometheus_client.core import Metric as Family
from prometheus_client.exposition import generate_latest

from htl_agent.web.metrics import agent, findings, flows, latency, responses
from htl_agent.web.metrics.table import Buckets, Sample
from htl_agent.web.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PARTS = (findings, flows, responses, latency, agent)
METRICS = {key: metric for part in _PARTS for key, metric in part.METRICS.items()}


class _Scrape:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._families: dict[str, Family] = {}
        for key, value, *labels in samples:
            metric = METRICS[key]
            if key not in self._families:
                name = metric.name.removesuffix("_total")
                self._families[key] = Family(name, metric.meaning, metric.kind)
            named = dict(zip(metric.labels, labels, strict=True))
            add = self._families[key].add_sample
            if isinstance(value, Buckets):
                for bound, count in zip((*value.bounds, "+Inf"), value.counts, strict=True):
                    add(f"{metric.name}_bucket", named | {"le": str(bound)}, count)
                add(f"{metric.name}_count", named, value.counts[-1])
                add(f"{metric.name}_sum", named, value.total)
            else:
                add(metric.name, named, value)

    def collect(self) -> Iterable[Family]:
        return self._families.values()


def exposition(status: Status) -> bytes:
    return generate_latest(_Scrape(sample for part in _PARTS for sample in part.samples(status)))
