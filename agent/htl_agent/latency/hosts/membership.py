"""How many hosts a service has, while some are starting, draining, restarting or unread."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from htl_agent.latency.hosts.fleet_view import Unread

LONGEST_SILENCE = 86_400  # seconds, of a host of which nothing tells whether it is still there
_SILENCE_SECONDS = 600  # of one that seems to be gone
_RESTART_SECONDS = 60  # within which an agent that said goodbye may be back
_RETURN_SECONDS = 30  # after that, until the mean load counts its host again
_BUSY_SECONDS = 3  # a host that took no load for so long before it left was drained
_LAST_ROW_SECONDS = 5  # after a goodbye
_CALLS_LAG_SECONDS = 50  # until callers' rates show that a host has gone
_ROLLOUT_SECONDS = 600  # for which a pod that left may be about to be replaced
_MAX_RETIRED = 1000
_NONE_UNREAD = Unread()


class Membership:
    """A host that leaves under load may still be serving, with only its agent gone."""

    def __init__(self, *, has_pods: bool = False) -> None:
        self.reporting: set[str] = set()
        self.count = 0  # with the hosts that may still be there
        self.replicas = 0  # the same, as an autoscaler has set it: a rollout changes nothing
        self.asked = 0  # the hosts needed, as last served
        self.missing: list[str] = []  # its hosts that are unread, and not known to be gone
        self.unknown: list[str] = []  # unread agents that may have more of its hosts
        self.restarting = 0  # at most: those that said goodbye under load, or are just back
        self.left_at: dict[str, float] = {}  # under load
        self.retired: dict[str, float] = {}  # the time of each goodbye
        self._has_pods = has_pods
        self._busy_at: dict[str, float] = {}
        self._back_at: dict[str, float] = {}
        self._last_left_at = -math.inf

    @property
    def unread(self) -> str | None:
        return next(iter(self.missing or self.unknown), None)

    def update(
        self,
        time: float,
        reporting: Collection[str],
        idle: Collection[str],
        goodbyes: Iterable[tuple[str, float]],
        unread: Unread = _NONE_UNREAD,
    ) -> None:
        joined = sum(it not in self.left_at for it in set(reporting) - self.reporting)
        self.retired.update(goodbyes)
        self._follow(time, reporting, idle, unread)
        called = {
            host
            for host in unread.called
            if host not in reporting
            and abs(time - self.left_at.get(host, self.retired.get(host, 0))) > _CALLS_LAG_SECONDS
        }
        silent = {*self.left_at, *unread.listed} - self.retired.keys() - self.reporting
        self.missing = sorted(silent | called)
        self.restarting = len(self.left_at.keys() - self.missing) + len(self._back_at)
        if reporting:
            # A host that replaces a silent one is not one more, or asking for all would never end.
            most = len(reporting) + len(self.missing)
            expected = max(self.count, min(self.count + joined, self.asked)) if self.asked else most
            self.count = max(len(reporting) + len(called), min(expected, most))
        # A large cluster always has some node down, which matters only while pods are sought.
        has_all_pods = self._has_pods and 0 < self.asked <= len(reporting)
        self.unknown = [] if has_all_pods else [*unread.unknown]
        self.replicas = self._replicas(time)

    def _follow(
        self, time: float, reporting: Collection[str], idle: Collection[str], unread: Unread
    ) -> None:
        for host in self.reporting.difference(reporting):
            self._last_left_at = time
            if time - self._busy_at.pop(host, -math.inf) <= _BUSY_SECONDS:
                self.left_at[host] = time
        restarted = (self.left_at.keys() - self.missing).intersection(reporting)
        back = self._back_at | dict.fromkeys(restarted, time)
        self._back_at = {it: at for it, at in back.items() if abs(time - at) < _RETURN_SECONDS}
        self.reporting = set(reporting)
        self._busy_at.update(dict.fromkeys(self.reporting.difference(idle), time))
        for host in self.reporting.intersection(self.retired):
            if abs(time - self.retired[host]) > _LAST_ROW_SECONDS:
                del self.retired[host]
        while len(self.retired) > _MAX_RETIRED:
            self.left_at.pop(oldest := next(iter(self.retired)), None)
            del self.retired[oldest]
        silence = _SILENCE_SECONDS if unread.misses_none else LONGEST_SILENCE
        self.left_at = {
            host: left
            for host, left in self.left_at.items()
            if host not in reporting
            and abs(time - left) < (_RESTART_SECONDS if host in self.retired else silence)
        }

    def _replicas(self, time: float) -> int:
        if not (self._has_pods and self.asked):
            return self.count
        # A pod is named after its ReplicaSet, and a rollout has two of those.
        sets = Counter(pod.rpartition("-")[0] for pod in self.reporting)
        if len(sets) <= 1 and abs(time - self._last_left_at) > _ROLLOUT_SECONDS:
            return self.count
        # Only a change that was asked for is followed.
        low, high = sorted((self.replicas, self.count))
        return max([min(max(self.asked, low), high), *sets.values()])
