"""What the agent keeps of a pod."""

import re
from typing import Any

from htl_agent.sources.cluster import Phase, Pod

_RUN_OF_CRON_JOB = re.compile(r"-\d{8,}$")  # the minute for which it was scheduled


def pod_of(it: Any) -> Pod:
    meta, status = it.metadata, it.status
    # A finished pod's status keeps an address that another may have by now.
    has_own = not it.spec.hostNetwork and status.phase not in ("Succeeded", "Failed")
    addresses = tuple(each.ip for each in status.podIPs or ()) if has_own else ()
    workload = f"{meta.namespace}/{_workload(meta)}"
    # A static pod's cgroup goes by the kubelet's own id for it.
    uid = (meta.annotations or {}).get("kubernetes.io/config.mirror", meta.uid)
    containers = tuple(
        (each.containerID.rpartition("/")[2][:12], each.name)
        for each in (*(status.initContainerStatuses or ()), *(status.containerStatuses or ()))
        if each.containerID
    )
    return Pod(meta.namespace, meta.name, workload, uid, _phase(it), addresses, containers)


def _workload(meta: Any) -> str:
    """Its controller's controller shows in the names, which spares the right to read those."""
    owner = next((it for it in meta.ownerReferences or () if it.controller), None)
    if owner is None:
        return str(meta.name)
    name: str = owner.name
    if owner.kind == "Node":
        return str(meta.name).removesuffix(f"-{name}")
    if owner.kind == "Job":
        return _RUN_OF_CRON_JOB.sub("", name)
    if owner.kind == "ReplicaSet":
        for label, value in (meta.labels or {}).items():
            if label.endswith("pod-template-hash"):  # Argo's rollouts have a prefix
                name = name.removesuffix(f"-{value}")
    return name


def _phase(it: Any) -> Phase:
    status = it.status
    if it.metadata.deletionTimestamp or status.phase in ("Succeeded", "Failed"):
        return Phase.leaving
    ready = next((each for each in status.conditions or () if each.type == "Ready"), None)
    if ready and ready.status == "True":
        return Phase.ready
    if any(map(_has_crashed, status.containerStatuses or ())):
        return Phase.unready
    running = [each.state and each.state.running for each in status.containerStatuses or ()]
    if not (ready and ready.lastTransitionTime and running and all(running)):
        return Phase.starting
    since = ready.lastTransitionTime
    was_ready = all(each.startedAt and each.startedAt < since for each in running)
    return Phase.unready if was_ready else Phase.starting


def _has_crashed(container: Any) -> bool:
    """The kubelet gives the reason Unknown for a container that ended with its node."""
    now, last = (it and it.terminated for it in (container.state, container.lastState))
    end = now if now and now.exitCode else last
    return bool(end and end.reason != "Unknown")
