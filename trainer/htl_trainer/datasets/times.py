"""Turning a key column into seconds: epoch numbers, dates as people spell them, or a counter."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np
from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_trainer.datasets.numbers import parse_number
from htl_trainer.datasets.table import DateOrder, ReadOptions, Times

DAY = 86_400
_SMALLEST_EPOCH = 1e8  # 1973. Smaller numbers count rows or elapsed seconds.
_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?![\d])")
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?", re.I)
_TIME_LIKE = re.compile(
    r"(?<![\w.])(?:\d{1,2}:\d\d(?![\d_])|\d{1,4}([./-])\d{1,2}\1\d{1,4}(?![\d.])|\d{8}T\d)"
)
_COMPACT = re.compile(r"20\d{12}")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")
# dateutil reads UTC+2 the POSIX way, as two hours west. People mean east.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)\s*(?=[+-]\d)", re.I)
_ZONE_AFTER_OFFSET = re.compile(r"([+-]\d\d:?\d\d)\s+(?:\(.*\)|[A-Z]{2,5})$")
_NO_DATE = datetime(4, 1, 1)
_LONGEST_TIME = 80
_LONGEST_STEP = 1200.0  # anything longer is a gap, and says nothing of the next step
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def looks_like_time(cell: str) -> bool:
    return _TIME_LIKE.search(cell) is not None


def parse_times(
    origin: str, keys: Sequence[str], lines: Sequence[int], options: ReadOptions
) -> Times:
    texts = [key.strip().removeprefix("'") for key in keys]
    if (epochs := _plain_epochs(texts)) is not None:
        return Times(keys, epochs, True)
    order = options.date_order or find_date_order(origin, texts, lines)
    reader = _TimeReader(options, order)
    seconds = np.empty(len(texts))
    dated = False
    for row, text in enumerate(texts):
        if row and text == texts[row - 1]:
            seconds[row] = seconds[row - 1]
            continue
        try:
            seconds[row], is_date = reader.read(text)
            if row and is_date != dated:
                raise ValueError(f"is not the same kind of time as {texts[0]!r} above it")
        except ValueError as error:
            raise InputError(f"{origin}, line {lines[row]}: {text[:60]!r} {error}") from error
        dated = is_date
    if reader.saw_clock:
        seconds = np.unwrap(seconds, period=DAY)
    elif not dated and _are_spreadsheet_days(seconds):
        moments = (_SPREADSHEET_EPOCH + timedelta(seconds=round(days * DAY, 2)) for days in seconds)
        seconds, dated = np.array([reader.seconds(moment) for moment in moments]), True
    return Times(keys, seconds, dated, options.timezone if reader.saw_zoneless else None)


def _plain_epochs(texts: Sequence[str]) -> Floats | None:
    """The fast path, for a column of nothing but epoch times in one unit."""
    try:
        numbers: Floats = np.array(texts, float)
    except ValueError:
        return None
    if "E" in "".join(texts) or _COMPACT.fullmatch(texts[0]):
        return None
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e9 <= numbers.min() / per_second <= numbers.max() / per_second < 1e10:
            return numbers / float(per_second)
    return None


def _are_spreadsheet_days(numbers: Floats) -> bool:
    """A date that lost its format counts days. No counter near 45,000 has such small steps."""
    steps = np.diff(np.unique(numbers))
    in_range = numbers.min() > 36_500 and numbers.max() < 73_000  # the years 2000 to 2099
    return bool(in_range and steps.size and steps.min() < 0.05)


def find_date_order(origin: str, texts: Sequence[str], lines: Sequence[int]) -> DateOrder:
    unsure = None
    for text, line in zip(texts, lines, strict=True):
        if found := _NUMERIC_DATE.search(text):
            first, second = int(found[1]), int(found[3])
            if first > 12:
                return "dmy"
            if second > 12:
                return "mdy"
            # With dots, the day comes first wherever that form is used.
            if first != second and found[2] != ".":
                unsure = unsure or f"line {line}: the date {found[0]}"
    if unsure:
        raise InputError(
            f"{origin}, {unsure} is ambiguous: the day or the month could come first; "
            "add --date-order dmy or --date-order mdy"
        )
    return "dmy"


class _TimeReader:
    def __init__(self, options: ReadOptions, order: DateOrder) -> None:
        self._options = options
        self._order = order
        self._mark = options.decimal or "point"
        self._latest: float | None = None
        self._step = 0.0
        self.saw_zoneless = False
        self.saw_clock = False

    def read(self, text: str) -> tuple[float, bool]:
        """Seconds, and whether they count from the epoch. A ValueError's message follows `text`."""
        if _ROUNDED.fullmatch(text):
            raise ValueError("has lost digits in a spreadsheet; format the column as a number")
        if clock := _CLOCK.fullmatch(text):
            self.saw_clock = True
            hour = int(clock[1])
            if clock[4]:
                hour = hour % 12 + (12 if clock[4] in "pP" else 0)
            second = float((clock[3] or "0").replace(",", "."))
            return hour * 3600 + int(clock[2]) * 60 + second, False
        number = None if _COMPACT.fullmatch(text) else parse_number(text, self._mark)
        if number is None:
            return self.seconds(self._moment(text)), True
        if not abs(number) < 1e20:
            raise ValueError("is not a time or a row number")
        for per_second in (1e9, 1e6, 1e3):
            if number >= _SMALLEST_EPOCH * per_second * 10:
                return number / per_second, True
        return number, number >= _SMALLEST_EPOCH

    def _moment(self, text: str) -> datetime:
        try:
            return datetime.fromisoformat(text.replace(" UTC", "Z"))
        except ValueError:
            pass
        if len(text) > _LONGEST_TIME:
            raise ValueError("is not a time or a row number")
        text = _ZONE_AFTER_OFFSET.sub(r"\1", _ZONE_BEFORE_OFFSET.sub("", text))
        zones: list[tuple[str | None, int | None]] = []
        try:
            moment = parser.parse(
                _NUMERIC_DATE.sub(self._year_first, text, count=1),
                default=_NO_DATE,
                tzinfos=lambda name, offset: zones.append((name, offset)),
            )
        except (ValueError, ArithmeticError) as error:  # dateutil lets decimal's errors through
            raise ValueError("is not a time or a row number") from error
        if moment.year == _NO_DATE.year:
            raise ValueError("is not a full date: it has no year")
        return self._in_zone(moment, *zones[0]) if zones else moment

    def _year_first(self, date: re.Match[str]) -> str:
        order = "dmy" if self._order == "ymd" and len(date[4]) == 4 else self._order
        parts = dict(zip(order, (int(date[1]), int(date[3]), int(date[4])), strict=True))
        year = parts["y"] + 2000 if parts["y"] < 100 else parts["y"]
        datetime(year, parts["m"], parts["d"])  # dateutil would swap a month over 12 with the day
        return f"{year}-{parts['m']:02}-{parts['d']:02}"

    def _in_zone(self, moment: datetime, name: str | None, offset: int | None) -> datetime:
        zone: tzinfo | None = None
        if offset is not None:
            zone = timezone(timedelta(seconds=offset))
        elif name is not None:
            for fold in (0, 1):
                local = moment.replace(tzinfo=self._options.timezone, fold=fold)
                if local.tzname() == name:
                    return local
            raise ValueError(f"is in {name}; name that zone in full, as in --timezone Europe/Paris")
        return moment.replace(tzinfo=zone)

    def seconds(self, moment: datetime) -> float:
        if moment.tzinfo is not None:
            return moment.timestamp()
        self.saw_zoneless = True
        local = moment.replace(tzinfo=self._options.timezone)
        # When clocks go back an hour comes twice: take the pass that goes on from the rows above.
        passes = (local.timestamp(), local.replace(fold=1).timestamp())
        latest = passes[0] if self._latest is None else self._latest
        seconds = min(passes, key=lambda each: abs(each - latest - self._step))
        self._latest, self._step = (
            seconds,
            max(-_LONGEST_STEP, min(seconds - latest, _LONGEST_STEP)),
        )
        return seconds


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
