"""All that the host's rules may look at."""

from dataclasses import dataclass

from htl_agent.core.resources import resource_of
from htl_agent.host.anomaly import Outlier
from htl_agent.host.recent import Recent
from htl_agent.host.survey import Survey


@dataclass(frozen=True, slots=True)
class Scene:
    recent: Recent
    surveys: tuple[Survey, ...]  # at least one, the oldest first
    score: float | None
    outliers: list[Outlier]

    @property
    def survey(self) -> Survey:
        return self.surveys[-1]

    def survey_before(self, seconds: float) -> Survey:
        """The latest that is so old, or else the oldest."""
        older = (it for it in reversed(self.surveys) if self.survey.time - it.time >= seconds - 1)
        return next(older, self.surveys[0])

    def outlier_words(self) -> str:
        return "; ".join(
            f"{resource_of(it.counter)} (`{it.counter}` is {_short(it.value)}, usually "
            f"{_short(it.usual)})"
            for it in self.outliers[:3]
        )


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"
