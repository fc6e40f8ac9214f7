"""Reading the text that `sar` prints. Its dates, clocks and numbers follow the locale."""

import re
from datetime import date, timedelta
from itertools import islice

from htl_trainer.datasets.sar.samples import COMMON, Samples
from htl_trainer.datasets.table import ReadOptions, Table
from htl_trainer.datasets.text import TextFile
from htl_trainer.datasets.times import DAY, parse_times

_BANNER = re.compile(r"Linux \S+ \((?P<host>[^)\s]*)\)\s+(?P<date>\S.{5,40}?)(?:\s+_\w+_.*)?\s*")
_MORNING = ("am", "a.m.", "\u4e0a\u5348", "\u5348\u524d", "\uc624\uc804")
_AFTERNOON = ("pm", "p.m.", "\u4e0b\u5348", "\u5348\u5f8c", "\uc624\ud6c4")
_HALF = "|".join(map(re.escape, _MORNING + _AFTERNOON))
# Chinese, Japanese and Korean write a character after the hour, the minute and the second.
_CLOCK = re.compile(
    rf"\s*(?P<before>(?i:{_HALF}))? ?(\d\d?)[:.\u65f6\u6642\uc2dc] ?(\d\d)[:.\u5206\ubd84] ?(\d\d)"
    rf"[\u79d2\ucd08]?(?:\s(?P<after>(?i:{_HALF})))?(?:\s+(?!BAT)(?:UTC|[A-Z]{{2,3}}T))?\s"
)
_YEAR_FIRST = re.compile(r"(\d{4})\D+(\d\d?)\D+(\d\d?)\D*")
_NUMBER = re.compile(r"-?\d")
_CLOCKS_BACK = 2 * 3600  # a smaller step back is the end of summer time, not midnight
_LINES_TO_BANNER = 20


def is_sar_report(file: TextFile) -> bool:
    return any(_BANNER.fullmatch(line[:300]) for line in islice(file.lines(), _LINES_TO_BANNER))


def read_sar_report(file: TextFile, options: ReadOptions) -> Table:
    file.check_size()
    samples = Samples(file)
    days = _banner_dates(file, options)
    host = ""
    header: tuple[str, ...] = ()
    day = start = None
    # Each activity is printed from the start of the file, so each passes midnight by itself.
    latest: dict[tuple[str, ...], int] = {}
    for line, text in enumerate(file.lines(), 1):
        if line in days:
            host, day = days[line]
            start, latest, header = None, {}, ()
        if day is None or not (clock := _CLOCK.match(text)):
            continue  # also the `Average:` rows, in any language
        cells, seconds = text[clock.end() :].split(), _seconds_of_day(clock)
        start = seconds if start is None else start
        if "RESTART" in cells or cells[:1] == ["COM"]:
            samples.take(line, [host, "-1", "", *cells])
        elif not any(map(_NUMBER.match, cells)):
            header = tuple(cells)
            samples.take(line, [*COMMON, *cells])
        else:
            before = latest.get(header, start)
            seconds += before // DAY * DAY
            latest[header] = seconds = seconds + DAY * (seconds < before - _CLOCKS_BACK)
            minutes, second = divmod(seconds % DAY, 60)
            stamp = f"{day + timedelta(seconds // DAY)} {minutes // 60:02}:{minutes % 60:02}"
            samples.take(line, [host, "1", f"{stamp}:{second:02}", *cells])
    return samples.table(options)


def _banner_dates(file: TextFile, options: ReadOptions) -> dict[int, tuple[str, date]]:
    """Each banner's host and date, by line. With several days, one may settle the date order."""
    banners = {
        line: found
        for line, text in enumerate(file.lines(), 1)
        if text.startswith("Linux") and (found := _BANNER.fullmatch(text[:300]))
    }
    texts = [
        "-".join(parts.groups()) if (parts := _YEAR_FIRST.fullmatch(it["date"])) else it["date"]
        for it in banners.values()
    ]
    in_utc = ReadOptions(date_order=options.date_order)
    seconds = parse_times(file.origin, texts, list(banners), in_utc).seconds.clip(0, 1e11)
    return {
        line: (banner["host"], date(1970, 1, 1) + timedelta(since // DAY))
        for (line, banner), since in zip(banners.items(), seconds.tolist(), strict=True)
    }


def _seconds_of_day(clock: re.Match[str]) -> int:
    hour, minute, second = map(int, clock.group(2, 3, 4))
    if half := clock["before"] or clock["after"]:
        hour = hour % 12 + 12 * (half.lower() in _AFTERNOON)
    return hour * 3600 + minute * 60 + second
