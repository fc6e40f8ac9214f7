"""The time lines that people put between `ss` snapshots, as `date` prints them in any locale."""

import re

_EPOCH = re.compile(r"(?<![\d.:])(\d{10})(?:[.,](\d+)|(\d{3}|\d{6}|\d{9}))?(?![\d:])")
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(\d{1,2}):(\d\d):(\d\d(?:[.,]\d+)?)(?![\d:])(?:\s?([ap])\.?m\b)?", re.IGNORECASE
)
_DAY = 86400
_MAX_LINE = 200


class Clock:
    """Only differences matter, so a date is never parsed: 01/02 needs no day-month order."""

    def __init__(self) -> None:
        self._last = 0.0
        self._midnight = 0

    def read(self, line: str) -> float | None:
        """Seconds from some origin, or None if the line holds no time."""
        if len(line) > _MAX_LINE:
            return None
        if epoch := _EPOCH.search(line):
            return float(f"{epoch[1]}.{epoch[2] or epoch[3] or 0}")
        if not (clock := _TIME_OF_DAY.search(line)):
            return None
        hours = int(clock[1])
        if clock[4]:
            hours = hours % 12 + (12 if clock[4].lower() == "p" else 0)
        seconds = hours * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if self._last - seconds > _DAY / 2:
            self._midnight += _DAY
        self._last = seconds
        return self._midnight + seconds
