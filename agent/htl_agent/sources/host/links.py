"""What /sys knows of a network interface and /proc does not."""

import os
from dataclasses import dataclass
from math import nan
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Link:
    """The defaults are those of an interface that /sys does not show."""

    bytes_a_second: float = nan
    full_duplex: bool = True
    hardware: bool = False
    software: bool = False  # other than loopback
    stacked: bool = False  # on other interfaces, as a bond, a bridge or a VLAN is

    def utilisation(self, received: float, sent: float) -> float:
        """The percentage of the link's speed that these bytes a second take."""
        both = received + sent
        # max() could hide a missing rate.
        busiest = max(received, sent) if self.full_duplex and both == both else both
        return 100 * busiest / self.bytes_a_second


class Links:
    def __init__(self, sysfs: Path | None) -> None:
        self._folder = sysfs / "class/net" if sysfs else None

    def describe(self, name: bytes) -> Link:
        if self._folder is None:
            return Link()
        try:
            entries = [entry.name for entry in (self._folder / os.fsdecode(name)).iterdir()]
        except OSError:
            return Link()
        megabits = self._attribute(name, "speed")
        return Link(
            bytes_a_second=(int(megabits) * 125_000 or nan) if megabits.isdigit() else nan,
            full_duplex=self._attribute(name, "duplex") != b"half",
            hardware="device" in entries,
            software="device" not in entries and name != b"lo",
            stacked=any(entry.startswith("lower_") for entry in entries),
        )

    def crc_errors(self, name: bytes) -> int | None:
        count = self._attribute(name, "statistics/rx_crc_errors")
        return int(count) if count.isdigit() else None

    def _attribute(self, name: bytes, attribute: str) -> bytes:
        if self._folder is None:
            return b""
        try:
            return (self._folder / os.fsdecode(name) / attribute).read_bytes().strip()
        except OSError:  # the link is down or gone, or its driver has no such notion
            return b""
