"""The last minutes of each model's predictions and labels, so that a new page has a chart."""

from collections import deque
from typing import NamedTuple

from htl_agent.web.status import Status

POINTS = 900


class Point(NamedTuple):
    time: float
    prediction: float | None
    lower: float | None
    upper: float | None
    measured: float | None
    version: int | None


def points_of(status: Status) -> dict[str, Point]:
    labels = {it.name: it.labels.value if it.labels else None for it in status.latency.services}
    points = {
        name: Point(status.polled_at, None, None, None, it, None) for name, it in labels.items()
    }
    for record in status.latency.predictions:
        bounds = record.prediction, record.lower, record.upper
        measured = labels.get(record.model)
        points[record.model] = Point(status.polled_at, *bounds, measured, record.model_version)
    return points


class History:
    def __init__(self) -> None:
        self._points: dict[str, deque[Point]] = {}  # replaced whole, for the threads that read

    def add(self, status: Status) -> None:
        kept = {}
        for name, point in points_of(status).items():
            kept[name] = self._points.get(name) or deque(maxlen=POINTS)
            kept[name].append(point)
        self._points = kept

    def points(self) -> dict[str, list[Point]]:
        return {name: list(points) for name, points in self._points.items()}
