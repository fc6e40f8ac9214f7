"""Telling when two spellings name one counter."""

import re
from functools import lru_cache

# `bond0:1_rxpck/s` and `eth0:web_rxpck/s` are interface aliases, not hosts called bond0 and eth0.
_INTERFACE_ALIAS = re.compile(
    r"(?:[^:]+:\d+|(?:lo|(?:eth|bond|br|vlan|team|wlan|en[ops])\d[\w.]*):(?!all_|lo_|[a-z]+\d+_)[^:_]+)"
    r"_(?:[rt]x|coll|\W*ifutil)",
    re.IGNORECASE,
)
# R's read.csv turns `%memused` into `X.memused` and `all_%%usr` into `all_..usr`.
_PERCENT = re.compile(r"^x\.\.+|^x\.(?=[a-z]{3})|^\.+|(?<=_)\.+|%+")
_SEPARATORS = re.compile(r"[-./\s_]+")
_SYNONYMS = re.compile(r"%(user|system)$")
_CPU_SHARE = re.compile(r"%(?:usr|nice|sys|iowait|steal|irq|soft|guest|gnice|idle)")


def split_host(name: str) -> tuple[str | None, str]:
    """The host, if the name has one, and the feature.

    >>> split_host("kv3:bond0:1_rxpck/s"), split_host("bond0:1_rxpck/s")
    (('kv3', 'bond0:1_rxpck/s'), (None, 'bond0:1_rxpck/s'))
    """
    host, _, feature = name.partition(":")
    if not host or not feature or _INTERFACE_ALIAS.match(name):
        return None, name
    return host, feature


@lru_cache(maxsize=1 << 14)
def feature_key(name: str) -> str:
    """One key for all spellings of a counter. Compare keys; show and store names.

    >>> feature_key("KV3:X..memused"), feature_key("cswch.s"), feature_key("%user")
    ('kv3:%memused', 'cswch_s', 'all_%usr')
    """
    host, feature = split_host(name.strip().casefold())
    key = _SEPARATORS.sub("_", _PERCENT.sub("%", feature.strip()))
    key = _SYNONYMS.sub(lambda found: "%usr" if found[1] == "user" else "%sys", key)
    if key == "sum_intr_s":
        key = "intr_s"
    elif _CPU_SHARE.fullmatch(key):
        key = f"all_{key}"
    return key if host is None else f"{host.strip()}:{key}"
