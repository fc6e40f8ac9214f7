"""The two things that labels need from a query's text: its selectors, and the time it covers."""

import re
from typing import NamedTuple

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""
_MATCHERS = rf"""\{{(?:{_STRING}|[^}}"'`])*\}}"""
_TOKEN = re.compile(
    rf"""{_STRING}
    | (?i:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)
    | (?i:and|or|unless|bool|offset|atan2|group_left|group_right|inf|nan)(?![\w:])
    | \w+(?=\s+(?i:by|without)\s*\()
    | \.?\d[\w.]*
    | (?P<call>(?:[A-Za-z_]\w*\s*)?\()
    | (?P<close>\))
    | \[(?P<range>[^\]:]*)[^\]]*\]
    | (?P<selector>[A-Za-z_:][\w:]*(?:\s*{_MATCHERS})?|{_MATCHERS})""",
    re.VERBOSE,
)
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
_LAST_SAMPLES_ONLY = ("irate", "idelta", "last_over_time")


class QueryParts(NamedTuple):
    selectors: list[str]
    window: float  # seconds: the longest range that it aggregates
    is_plain: bool  # one selector and nothing else


def query_parts(query: str) -> QueryParts:
    """
    >>> query_parts('histogram_quantile(0.95, sum by (le) (rate(a_bucket{job="x"}[1m30s])))')
    QueryParts(selectors=['a_bucket{job="x"}'], window=90.0, is_plain=False)
    """
    query = re.sub(rf"({_STRING})|#.*", r"\1", query).strip()
    selectors, calls, window = [], [""], 0.0
    for token in _TOKEN.finditer(query):
        if token["selector"]:
            selectors.append(token["selector"])
        elif token["call"]:
            calls.append(token["call"][:-1].strip())
        elif token["close"] and len(calls) > 1:
            calls.pop()
        elif token["range"] and calls[-1] not in _LAST_SAMPLES_ONLY:
            parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smhdwy]?)", token["range"])
            window = max(window, sum(float(count) * _SECONDS[unit] for count, unit in parts))
    return QueryParts(list(dict.fromkeys(selectors)), window, selectors == [query])
