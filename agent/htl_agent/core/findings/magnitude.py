"""One number for how bad a finding is, to compare its own records with each other."""

from collections.abc import Mapping

GROWTH = 1.5  # a change by less may be noise
# Each grows with the harm. A finding's other measures may be baselines, or fall as it worsens.
_MAIN_MEASURES = (
    *("latency_seconds", "mean_seconds", "ratio", "queue_seconds", "silent_seconds"),
    *("stalled_seconds", "failed", "resets", "dropped", "share"),
)


def magnitude(measures: Mapping[str, float]) -> float:
    """0 if there is no main measure."""
    return next((measures[it] for it in _MAIN_MEASURES if it in measures), 0.0)
