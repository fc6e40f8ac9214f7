"""The `[kubernetes]` table, and what the agent knows of a cluster.

Only a host that switches it on imports `sources.kubernetes`, which reads the API.
"""

import re
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, NamedTuple, Protocol

from msgspec import Meta

from htl_agent.core.settings import Section

_LABEL = r"[\w./-]+=[\w.-]*"


class KubernetesSettings(Section, frozen=True):
    enabled: bool = False  # names the pods of the node that `hostname` names
    workloads: Annotated[tuple[str, ...], Meta(max_length=100)] = ()  # whose pods get rows
    agents: str | None = None  # a label selector, by which a fleet's agent finds the nodes'
    account_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")

    def __post_init__(self) -> None:
        for workload in self.workloads:
            check_workload("workloads", workload)
        if self.workloads and not self.enabled:
            raise ValueError("workloads needs enabled = true")
        if self.agents is not None and not re.fullmatch(f"{_LABEL}(,{_LABEL})*", self.agents):
            raise ValueError('agents must be labels and their values, like "app=htl,role=node"')


def check_workload(key: str, workload: str) -> None:
    if not re.fullmatch(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}", workload):
        raise ValueError(f'{key}: {workload!r} is not a namespace and a name, like "shop/web"')


class Phase(Enum):
    starting = auto()  # it has not been ready since its containers started, and none has crashed
    ready = auto()
    unready = auto()
    leaving = auto()  # it is being deleted, has finished or is gone


class Pod(NamedTuple):
    namespace: str
    name: str
    workload: str  # `shop/web`
    uid: str
    phase: Phase
    addresses: tuple[str, ...]  # none if it is on the node's network
    containers: tuple[tuple[str, str], ...] = ()  # each one's short id and name

    @property
    def title(self) -> str:
        return f"pod {self.namespace}/{self.name}"


class Services(Protocol):
    def name_at(self, address: str, port: int | None) -> str | None:
        """`shop/svc/db`, for a Service's own address or that of one of its pods."""

    def is_spare(self, address: str) -> bool:
        """Whether other pods take the calls of this one, which is not ready."""

    def fronts(self, address: str, port: int) -> list[tuple[str, int]]:
        """The Services' addresses and ports that lead to this port of a pod."""


class Cluster(Protocol):
    """Any thread may ask. The answers are the last that the API gave."""

    pods: dict[str, Pod]  # this node's, by address; replaced when any of them changes
    by_uid: dict[str, Pod]  # also those on the node's network

    @property
    def services(self) -> Services: ...

    @property
    def error(self) -> str | None: ...

    def close(self) -> None: ...


def with_pod_named(process: str, cluster: Cluster) -> str:
    """Words about a process, which go by its container's id or its pod's cgroup."""
    for pod in cluster.by_uid.values():
        for short_id, name in pod.containers:
            if short_id in process:
                return process.replace(short_id, f"{name} of {pod.title}")
        if pod.uid in process.replace("_", "-"):
            return pod.title
    return process
