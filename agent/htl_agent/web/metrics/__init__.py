"""The status as Prometheus metrics. Each scrape starts afresh, so what is gone leaves with it."""

from collections import defaultdict

from htl_agent.web.metrics import agent, findings, flows, host, latency, responses
from htl_agent.web.metrics.text_format import family_text
from htl_agent.web.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PARTS = (findings, flows, responses, host, latency, agent)
METRICS = {key: metric for part in _PARTS for key, metric in part.METRICS.items()}


def exposition(status: Status) -> bytes:
    by_metric = defaultdict(list)
    for part in _PARTS:
        for sample in part.samples(status):
            by_metric[sample[0]].append(sample)
    return "".join([family_text(METRICS[key], it) for key, it in by_metric.items()]).encode()
