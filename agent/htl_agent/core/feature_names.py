"""Telling when two spellings name one counter."""

import re
from collections.abc import Sequence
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


def names_for_model(
    inputs: Sequence[str], names: Sequence[str], host: str | None = None
) -> tuple[str, ...]:
    """One host's feature names, with or without a `host:` part as the model's inputs have it.

    A model of one host takes bare names from any host. A model of several takes them as `host`'s.

    >>> names_for_model(["kv1:tps"], ["tps"]), names_for_model(["tps"], ["kv1:tps"])
    (('kv1:tps',), ('tps',))
    """
    wanted = {split_host(name)[0] for name in inputs}
    given = {split_host(name)[0] for name in names}
    if wanted == {None} and len(given) == 1:
        return tuple(split_host(name)[1] for name in names)
    if given == {None} and None not in wanted:
        if len(wanted) > 1:
            spellings = (host.casefold(), host.casefold().partition(".")[0]) if host else ()
            wanted = {known for known in wanted if known and known.casefold() in spellings}
        if len(wanted) == 1:
            (prefix,) = wanted
            return tuple(f"{prefix}:{name}" for name in names)
    return tuple(names)
