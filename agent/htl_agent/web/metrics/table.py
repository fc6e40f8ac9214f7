"""A metric's name, labels and meaning."""

from typing import Literal, NamedTuple

Sample = tuple[str, float, *tuple[str, ...]]  # a key of METRICS, the value, then the labels


class Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]
    meaning: str

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


def table(*rows: tuple[str, str]) -> dict[str, Metric]:
    metrics = {}
    for series, meaning in rows:
        name, _, labels = series.removesuffix("}").partition("{")
        metrics[name] = Metric(f"htl_{name}", tuple(filter(None, labels.split(","))), meaning)
    return metrics
