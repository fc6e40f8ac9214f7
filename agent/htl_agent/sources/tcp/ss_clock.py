"""The time lines that people put between `ss` snapshots, as `date` prints them in any locale."""

import re
from datetime import datetime
from email.utils import parsedate

# From 2014 to 2039: other numbers of this length are some other command's counters.
_EPOCH = re.compile(
    r"(?<![\d.:])((?:1[4-9]|2[01])\d{8})(?:[.,](\d+)|(\d{3}|\d{6}|\d{9}))?(?![\d:])"
)
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(\d{1,2}):(\d\d):(\d\d(?:[.,]\d+)?)(?![\d:])(?:\s?([ap])\.?m\b)?", re.IGNORECASE
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ZONE = re.compile(r" ?(?:([+-]\d\d(?::?\d\d)?)|Z|UTC|GMT)\b")
_DAY = 86400
_MAX_LINE = 200

EARLIEST_EPOCH = 1e9  # a smaller time counts from some midnight, or from the first snapshot


class Clock:
    """Verdicts need only differences, so a date such as 01/02 is left unread, not guessed at."""

    def __init__(self) -> None:
        self._last = 0.0
        self._midnight = 0.0

    def read(self, line: str) -> float | None:
        """Seconds, since the epoch where the line says enough. None if it holds no time."""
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
        if midnight := _midnight(line, _ZONE.match(line, clock.end())):
            self._midnight = midnight
        elif self._last - seconds > _DAY / 2:
            self._midnight += _DAY
        self._last = seconds
        return self._midnight + seconds


def _midnight(line: str, zone: re.Match[str] | None) -> float | None:
    """Of an ISO or English date, in this machine's zone unless the line gives UTC or an offset."""
    if iso := _ISO_DATE.search(line):
        day = iso[0]
    elif (english := parsedate(line)) and str(english[0]) in line:
        day = "{:04}-{:02}-{:02}".format(*english)
    else:
        return None
    try:
        return datetime.fromisoformat(f"{day}T00:00{zone[1] or 'Z' if zone else ''}").timestamp()
    except (ValueError, OverflowError):
        return None
