"""The journal's bounds."""

from htl_agent.core.settings import Section


class JournalSettings(Section, frozen=True):
    max_megabytes: int = 512
    max_age_days: float = 14.0

    def __post_init__(self) -> None:
        if not 16 <= self.max_megabytes <= 1_000_000:
            raise ValueError("max_megabytes must be from 16 to 1000000")
        if not 0 < self.max_age_days <= 36_500:
            raise ValueError("max_age_days must be above 0 and at most 36500")
