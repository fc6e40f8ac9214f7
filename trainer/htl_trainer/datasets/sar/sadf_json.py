"""Reading `sadf -j`, whose keys are sar's column names in another spelling."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from htl_agent.core.errors import InputError
from htl_trainer.datasets.sar.samples import COMMON, Samples
from htl_trainer.datasets.table import ReadOptions, Table
from htl_trainer.datasets.text import TextFile

# Some releases print the locale's decimal comma, which is not JSON.
_DECIMAL_COMMA = re.compile(rb'(": -?\d+),(?=\d)')
_GROUPS = ("network", "psi")
_UNUSED = {"power-management", "filesystems", "serial", "fchosts"}
_GAUGE_ACTIVITIES = {"kernel", "queue", "net-sock", "net-sock6"}
_RENAMED = {
    "cpu": "CPU",
    "iface": "IFACE",
    "disk-device": "DEV",
    "intr": "INTR",
    "inactive": "kbinact",
    "shared": "kbshmem",
}
_AS_THEY_ARE = re.compile(r".?tps|.*-sz|await|svctm|blg_len")
_OLD_SPELLINGS = {"rd_sec", "wr_sec", "dc_sec", "avgrq-sz", "avgqu-sz"}


class _Host(msgspec.Struct):
    nodename: str = ""
    statistics: list[msgspec.Raw] = []


class _Hosts(msgspec.Struct):
    hosts: list[_Host]


class _Document(msgspec.Struct):
    sysstat: _Hosts


class _Timestamp(msgspec.Struct):
    date: str
    time: str
    utc: int = 0
    tz: str = ""


def read_sadf_json(file: TextFile, text: bytes, options: ReadOptions) -> Table:
    samples = Samples(file)
    try:
        document = msgspec.json.decode(_DECIMAL_COMMA.sub(rb"\1.", text), type=_Document)
        for host in document.sysstat.hosts:
            for raw in host.statistics:
                activities = msgspec.json.decode(raw, type=dict[str, Any])
                if "timestamp" not in activities:  # an empty object stands for a restart
                    continue
                at = msgspec.convert(activities.pop("timestamp"), _Timestamp)
                stamp = f"{at.date} {at.time}{' UTC' if at.utc or at.tz == 'UTC' else ''}"
                for activity, rows in _rows(activities):
                    keys = [
                        key for key in rows[0] if "rkB" not in rows[0] or key not in _OLD_SPELLINGS
                    ]
                    samples.take(1, [*COMMON, *(_column(activity, key) for key in keys)])
                    for row in rows:
                        cells = (str(row.get(key, "")) for key in keys)
                        samples.take(1, [host.nodename, "1", stamp, *cells])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.origin}: not the JSON of `sadf -j`: {error}") from error
    return samples.table(options)


def _rows(activities: dict[str, Any]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for name, content in activities.items():
        if name in _GROUPS and isinstance(content, dict):
            yield from _rows(content)
        elif name not in _UNUSED:
            rows = content if isinstance(content, list) else [content]
            if rows and all(isinstance(row, dict) for row in rows):
                yield name, list(map(_flat, rows))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """`io` nests its reads, writes and discards."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        flat.update(value if isinstance(value, dict) else {key: value})
    return flat


def _column(activity: str, key: str) -> str:
    if key in _RENAMED:
        return _RENAMED[key]
    if activity == "interrupts":
        return "intr/s" if key in ("all", "value") else key
    if activity.startswith("cpu-load") or key.endswith("-percent"):
        return f"%{key.removesuffix('-percent')}"
    if activity.startswith("psi-"):  # some_avg10 of psi-cpu is %scpu-10
        return f"%{key[:1]}{activity[4:]}-{key.partition('avg')[2]}".removesuffix("-")
    if activity in ("memory", "hugepages"):
        return f"kb{key}"
    return key if activity in _GAUGE_ACTIVITIES or _AS_THEY_ARE.fullmatch(key) else f"{key}/s"
