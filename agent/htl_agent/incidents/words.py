"""An incident in sentences: what happened, why this is the root, and what changed there."""

from collections.abc import Iterator, Sequence

from htl_agent.core.incidents import Root, RootKind
from htl_agent.core.wording import duration
from htl_agent.incidents.graph import Graph, Place, Seen
from htl_agent.incidents.paths import PATH_CAUSES, is_delayed, is_server_as_usual
from htl_agent.incidents.roots import Group
from htl_agent.incidents.symptoms import Symptoms

_BEFORE_SECONDS = 600  # in which a change counts as just before
_MORE_LOAD = 1.8
_KINDS: dict[str, RootKind] = {it: it for it in ("caller", "path", "link", "host", "service")}
_SOFTWARE = {53: "DNS", 2379: "etcd", 3306: "MySQL", 5432: "PostgreSQL", 5672: "AMQP"}
_SOFTWARE |= {6379: "Redis", 6432: "PgBouncer", 8125: "statsd", 9092: "Kafka"}
_SOFTWARE |= {11211: "memcached", 27017: "MongoDB", 50051: "gRPC"}
_DID = {
    "accept_queue_full": "stopped accepting connections in time",
    "answers_changed": "began to give other answers, as if errors",
    "close_wait_leak": "began to leak closed connections",
    "congested": "filled up",
    "connect_refused": "began to refuse connections",
    "connect_timeout": "stopped letting connections through",
    "corrupt": "began to damage packets",
    "dns_failing": "began to fail look-ups",
    "duplicate": "began to duplicate packets",
    "handshakes_unfinished": "stopped finishing handshakes",
    "host_cpu": "ran short of CPU",
    "host_disk": "ran short of disk",
    "host_memory": "ran short of memory",
    "host_network": "began to drop packets",
    "inbound_loss": "began to lose packets",
    "jitter": "began to delay packets unevenly",
    "loss": "began to lose packets",
    "mtu_black_hole": "began to lose large packets",
    "nagle_delay": "began to wait for delayed ACKs",
    "not_answering": "stopped answering",
    "not_reading": "stopped reading",
    "over_objective": "went over the objective",
    "peer_not_reading": "stopped reading",
    "policed": "hit a rate limit",
    "ports_exhausted": "ran out of local ports",
    "receive_buffer_small": "became limited by a receive buffer",
    "reorder": "began to reorder packets",
    "reset": "began to reset connections",
    "send_buffer_small": "became limited by a send buffer",
    "service_down": "stopped answering",
    "slow_responses": "slowed down",
    "udp_drops": "began to drop datagrams",
    "unreachable": "went down",
}
_ONLY_SLOW = {"slow_responses", "over_objective", "congested", "loss", "inbound_loss", "jitter"}
_ONLY_SLOW |= {"reorder", "duplicate", "policed", "corrupt", "nagle_delay"}


def root_of(place: Place, cause: str, graph: Graph, findings: Sequence[Seen] = ()) -> Root:
    own = [it.finding for it in findings if it.host == place.host]
    own = [it for it in own if place.kind != "port" or it.subject.startswith(place.subject)]
    is_silent = graph.is_silent(place.host)
    if is_silent:
        step = f"see whether {place.host} is up, from its console or your provider"
    elif place.kind == "link":
        step = f"on {place.host}, read `ip -s link` and `ethtool -S`, then check its switch port"
    elif findings:
        seen = next((it for it in findings if it.finding.cause == cause), findings[0])
        seen = next(
            (it for it in findings if it.finding in own and it.finding.cause == cause), seen
        )
        step = seen.finding.next_step
        if step.endswith(" first") or (
            place.kind == "port" and step.startswith("look at the load")
        ):
            step = f"look at the load, slow requests and last deployment of {place.name}"
        elif not step.startswith("on ") and "`kubectl" not in step and len(graph.reports) > 1:
            step = f"on {seen.host}, {step}"
        elif seen.finding.peer:
            step = step.replace(f"on {seen.finding.peer},", f"on {place.host},")
    else:
        step = f"look at {_called(place)}"
    container = next((it.container for it in own if it.container), None)
    return Root(
        host=place.host,
        subject=place.subject.removesuffix(":") or place.host,
        cause=cause,
        kind=_KINDS.get(place.kind, "server"),
        next_step=step,
        port=place.port,
        is_silent=is_silent,
        process=next((it.process for it in own if it.process and place.kind != "link"), None),
        container=container or ("another namespace" if place.in_container else None),
    )


def summary(group: Group, root: Root, symptoms: Symptoms) -> str:
    name = _called(group.root)
    if root.container and root.container.startswith("pod ") and group.root.kind == "port":
        name = f"{root.container} of {name}"
    happened = f"{name} {_DID.get(root.cause, f'showed {root.cause}')}"
    if root.is_silent and root.cause in ("unreachable", "connect_timeout"):
        happened = f"{root.host} fell silent"
    if not (victims := nearest_to_users(group)):
        return happened[0].upper() + happened[1:] if happened.startswith("the ") else happened
    top = victims[0]
    was_harmed = bool(group.older) and all(it.key in group.older for it in symptoms.at(top))
    if top.kind == "client" or was_harmed:
        is_slow = root.cause in _ONLY_SLOW
        callers = listed(sorted({it.name for it in victims if it.kind == top.kind}), 3)
        return f"Calls from {callers} {'are slow' if is_slow else 'fail'} because {happened}"
    causes = {it.finding.cause for it in symptoms.at(top)}
    pool = symptoms.graph.pool
    alike = sorted(it.name for it in victims if pool(it)[0] is pool(top)[0])
    who = f"{listed(alike, 3)} {'are' if len(alike) > 1 else 'is'}"
    return f"{who} {'slow' if causes <= _ONLY_SLOW else 'failing'} because {happened}"


def nearest_to_users(group: Group) -> list[Place]:
    order = {"service": 0, "client": 2}
    return sorted(group.victims, key=lambda it: -order.get(it.kind, 1))[::-1]


def ruled_out(group: Group, root: Root, symptoms: Symptoms) -> str | None:
    place = group.root
    if root.is_silent:
        return None
    if group.fault:
        calls = group.fault.calls
        is_sound = any(map(is_server_as_usual, calls)) and root.cause != "unreachable"
        return "It is not the server." if is_sound else None
    remote = [it for it in place.callers if not it.is_local]
    if place.kind not in ("port", "leaf") or root.cause in PATH_CAUSES | {"dns_failing", "reset"}:
        return None
    if any(map(is_delayed, remote)):
        return None
    # With each of these, the peer's kernel does reply.
    is_proved = root.cause in ("connect_refused", "answers_changed", "not_answering")
    is_proved |= place in symptoms.of_places or not remote
    is_timed = any(it.call.network is not None for it in remote)
    return "It is not the network." if is_proved or is_timed else None


def evidence(group: Group, root: Root, symptoms: Symptoms) -> list[str]:
    graph, place = symptoms.graph, group.root
    own = [it for it in group.at_root if it.host == place.host]
    others = [it for it in group.at_root if it.host != place.host]
    found = [
        _quoted(min(it, key=lambda it: it.finding.cause != root.cause))
        for it in (own, others)
        if it
    ]
    if len(hosts := {it.host for it in others}) > 1:
        found.append(f"{len(hosts)} hosts see it: {listed(sorted(hosts))}.")
    found += _of_the_path(group) if group.fault else _of_the_server(group, symptoms)
    if since := root.is_silent and graph.reports[place.host].silent_since:
        found.append(f"The agent on {place.host} has sent nothing since {_when(since, group)}.")
    if place.kind == "leaf":
        found.append(f"{place.host} has no agent, so the fault may also lie behind it.")
    if place.is_behind_nat:
        found.append("Its callers use another address or port, and are matched by rates and times.")
    if group.alternative:
        found.append(f"The evidence does not rule out {_called(group.alternative)}.")
    return found


def changes(group: Group, symptoms: Symptoms) -> list[str]:
    place, found = group.root, []

    def note(time: float | None, what: str) -> None:
        if time and time > group.start - _BEFORE_SECONDS:
            found.append(f"{what} {_when(time, group)}.")

    if served := place.served:
        note(served.closed_at, f"{place.name} stopped listening")
        note(served.opened_at, f"{place.name} began to listen anew")
        rate, usual = served.rate or 0, served.usual_rate or 0
        if usual and rate > _MORE_LOAD * usual + 2 * usual**0.5:
            found.append(f"Its load rose from {usual:,.3g} to {rate:,.3g} requests a second.")
    for host in dict.fromkeys([place.host, *symptoms.pool(place).last_changed]):
        if report := symptoms.graph.reports.get(host):
            note(report.joined_at, f"{host} joined")
            note(report.left_at, f"The agent on {host} was stopped")
    for _, it in group.of_host[:3]:
        found.append(f"{it.title}, since {_when(it.start or 0, group)}: {it.facts}.")
    return found


def listed(names: Sequence[str], most: int = 4) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _of_the_path(group: Group) -> Iterator[str]:
    assert group.fault
    fault, host = group.fault, group.root.host
    if group.root.kind == "link" and fault.peers > 1:
        peers = f"{fault.peers} of its {fault.peers + fault.sound_peers} busy peers"
        yield f"The way between {host} and {peers} is harmed, and its link is what they share."
    elif group.root.kind == "link":
        yield "The other end reaches its other peers as usual."
    elif not fault.alternative and fault.calls:
        yield "Other traffic of these hosts gets through as usual."
    ports = sorted(
        {port for it in fault.calls if it.callee.host == host and (port := it.callee.port)}
    )
    if group.root.kind == "path" and len(ports) > 1:
        yield f"It harms the calls to ports {listed([*map(str, ports)])}."
    for it in filter(is_server_as_usual, fault.calls):
        ours, theirs = duration(it.call.mean or 0), duration(it.callee.figures.mean or 0)
        yield f"Calls from {it.host} take {ours}, while {it.callee.name} answers in {theirs}."
        break


def _of_the_server(group: Group, symptoms: Symptoms) -> Iterator[str]:
    place = group.root
    times = [it.call.network for it in place.callers if not it.is_local and it.call.network]
    if times and not any(map(is_delayed, place.callers)):
        yield f"The network's part of its calls is at most {duration(max(times))}."
    calls = [it for it in place.calls if it.call.usual_rate and not symptoms.is_harmed(it.callee)]
    calls = [it for it in calls if it.callee is not group.alternative]
    if calls and place.kind == "port":
        names = listed([it.callee.name for it in calls])
        yield f"What it calls is not in trouble: {names}."
        idle = [it for it in calls if 4 * (it.call.rate or 0) + 0.5 < (it.call.usual_rate or 0)]
        if idle:
            yield f"It has almost stopped calling {listed([it.callee.name for it in idle])}."
    pool = symptoms.pool(place)
    harmed = pool.harmed + (not symptoms.is_harmed(place))
    if group.stands_out and pool.median_mean and place.figures.mean:
        own, typical = duration(place.figures.mean), duration(pool.median_mean)
        yield f"It answers in {own}, and the quicker half of its pool in at most {typical}."
    elif pool.size > 1 and harmed >= pool.size:
        yield f"All {pool.size:,} of its pool are harmed, so look at what they share."
    elif pool.size > 1:
        which = f"one of {harmed:,} harmed members" if harmed > 1 else "the only harmed member"
        yield f"It is {which} in a pool of {pool.size:,}."


def _called(place: Place) -> str:
    if place.kind == "link":
        return f"the link of {place.host}"
    if place.kind == "path":
        callee, _, caller = place.name.partition(" from ")
        if not place.port and " to " in place.subject:  # a sender and a receiver
            return f"the path from {place.subject}"
        return f"the path from {caller} to {callee}" if caller else f"the path to {callee}"
    if place.kind == "caller":
        return f"{place.host}, calling {place.subject},"
    software = _SOFTWARE.get(place.port or 0) if place.kind in ("port", "leaf") else None
    if place.kind == "port" and not software:  # its name in a caller's `[peers]`
        calls = [it.call for it in place.callers[:10] if it.call.address not in it.call.subject]
        names = {it.subject.rpartition(":")[0] for it in calls if not it.container}
        software = min(names - {"", place.host}, default=None)
    name = place.name.removesuffix(":")
    return f"{software} on {name}" if software and not place.in_container else name


def _quoted(seen: Seen) -> str:
    return f"On {seen.host}, {seen.finding.cause} on {seen.finding.subject}: {seen.finding.facts}."


def _when(time: float, group: Group) -> str:
    if abs(gap := time - group.start) < 3:
        return "just as this began"
    return f"{duration(round(abs(gap)))} {'after' if gap > 0 else 'before'} this was found"
