"""One socket's `ss -i` fields, in the kernel's units."""

import re

import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import ADDED_WITH, UNSET_SSTHRESH, Stat, Timer

_NUMBER = r"\d{1,20}(?:[.,]\d{1,20})?(?:e[+-]\d\d)?"
_MS = 1000
_RATE = re.compile(rf"({_NUMBER})([kKMGT]?)bps(?:/\S+)?")  # the pacing rate may carry its maximum
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_RATES = {stat.name: stat for stat in (Stat.pacing_rate, Stat.delivery_rate)}

_MEMORY = r"\(r{0},rb{0},t\d+,tb{0},f\d+,w{0},o\d+,bl\d+(?:,d{0})?\)".format(r"(\d{1,20})")
_TIMERS = {timer.name: timer for timer in Timer} | {"unknown": Timer.off}  # a delayed ACK

# The pattern of each `name:value`, the columns that its groups fill, and their scale.
_FIELDS: dict[str, tuple[re.Pattern[str], tuple[Stat, ...], float]] = {
    **{stat.name: (re.compile(r"(\d{1,20})"), (stat,), 1) for stat in Stat},
    **{
        stat.name: (re.compile(r"(\d{1,20})ms(?:\(\S+%\))?"), (stat,), _MS)
        for stat in (Stat.busy, Stat.rwnd_limited, Stat.sndbuf_limited)
    },
    **{
        stat.name: (re.compile(f"({_NUMBER})"), (stat,), _MS)
        for stat in (Stat.minrtt, Stat.rcv_rtt, Stat.lastsnd, Stat.lastrcv, Stat.lastack)
    },
    "rtt": (re.compile(f"({_NUMBER})/({_NUMBER})"), (Stat.rtt, Stat.rttvar), _MS),
    "retrans": (re.compile(r"\d+/(\d{1,20})"), (Stat.retrans,), 1),
    "skmem": (re.compile(_MEMORY), (Stat.rmem, Stat.rcvbuf, Stat.sndbuf, Stat.wmem, Stat.drops), 1),
    "timer": (re.compile(r"\(([a-z]+),[^,]*,(\d{1,9})\)"), (Stat.timer, Stat.retries), 1),
}

# What a field that `ss` leaves out stands for.
_DEFAULTS = np.zeros(len(Stat))
_DEFAULTS[Stat.reordering] = 3
_DEFAULTS[[Stat.ssthresh, Stat.minrtt, Stat.pacing_rate, Stat.snd_wnd]] = np.nan
_DEFAULTS[[Stat.recv_q, Stat.send_q, *_FIELDS["skmem"][1], *_FIELDS["timer"][1]]] = np.nan
_UNKNOWN = np.full(len(Stat), np.nan)

_WHOLE_WORD = re.compile(
    r"[a-z_]+:[\d.,/]+(?:ms(?:\([\d.,]+%\))?)?|[\d.,/]+[kKMGT]?bps|pacing_rate|delivery_rate"
    r"|(?:skmem|timer):\([^()]*\)?"
)
_FLAGS = ("app_limited", "fastopen")


def has_fields(text: str) -> bool:
    return " cwnd:" in text or " rto:" in text


def is_whole(text: str) -> bool:
    """Omitted means zero only in a line that runs to its last fields."""
    has_minrtt = "bytes_sent:" in text and " rtt:" in text  # a lost SYN can leave both unmeasured
    is_connecting = "lastack:" in text and "unacked:1" in text and "segs_in:" not in text
    return "minrtt:" in text or ("rcv_space:" in text and not has_minrtt) or is_connecting


def rejoin(text: str, continuation: str) -> str:
    """Mend a line that a terminal or a mail program wrapped, between words or inside one."""
    head, tail = text.rpartition(" ")[2], continuation.partition(" ")[0]
    inside_word = head not in _FLAGS and _WHOLE_WORD.fullmatch(head + tail)
    return text + continuation if inside_word else f"{text} {continuation}"


def parse_fields(text: str, *, trimmed: bool = False) -> Floats:
    """Raises ValueError, naming the field, when a value is not one that `ss` prints.

    What a trimmed line lacks is unknown.
    """
    stats = (_UNKNOWN if trimmed else _DEFAULTS).copy()
    words = text.split()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, colon, value = word.partition(":")
        if word in _RATES:
            if not (rate := _RATE.fullmatch(following)):
                raise ValueError(f"{following[:40]!r} is not a rate that {word} can have")
            stats[_RATES[word]] = _number(rate[1]) * _PREFIXES[rate[2]] / 8
        elif colon and name in _FIELDS:
            pattern, columns, scale = _FIELDS[name]
            if not (match := pattern.fullmatch(value)):
                raise ValueError(f"{value[:40]!r} is not a value that {name} can have")
            for column, number in zip(columns, match.groups(), strict=True):
                if column is Stat.timer:
                    stats[column] = _TIMERS.get(number, Timer.off)
                elif number:
                    stats[column] = round(_number(number) * scale)
    if trimmed:
        return stats
    if " rcv_wnd:" in text and " snd_wnd:" not in text:  # an `ss` that would have printed it
        stats[Stat.snd_wnd] = 0
    if stats[Stat.ssthresh] >= UNSET_SSTHRESH:
        stats[Stat.ssthresh] = np.nan
    if not stats[Stat.bytes_sent] and _has_sent(text):
        # A socket that has sent shows these marks, unless the kernel or `ss` is too old for them.
        for mark, added in ADDED_WITH.items():
            if mark.name not in text:
                stats[added] = np.nan
    return stats


def _has_sent(text: str) -> bool:
    acked = re.search(r"bytes_acked:(\d{1,20})", text)
    # The SYN counts as a byte. Before Linux 4.2 there is no telling.
    return "data_segs_out:" in text or "segs_out:" not in text or bool(acked and int(acked[1]) > 1)


def _number(text: str) -> float:
    return float(text.replace(",", "."))
