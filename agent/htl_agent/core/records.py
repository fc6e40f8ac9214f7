"""The records that the journal keeps, and the JSON that they become on the wire."""

import inspect
from math import isfinite
from typing import Annotated, Any, Literal, Union

import msgspec

from htl_agent.core.calls import Call, ServedPort
from htl_agent.core.incidents import Edge, HostSummary, Member, Node, Root
from htl_agent.core.resources import resource_of
from htl_agent.core.severity import Severity

WIRE_VERSION = 1
REMINDER_SECONDS = 60  # between the records of something that goes on

FindingEvent = Literal["start", "ongoing", "end"]
FlowEvent = Literal["start", "ongoing", "end", "verdict"]
LabelIncident = Literal["unanswered", "outage", "slow_dependency", "backlog"]


class Record(msgspec.Struct, tag_field="kind"):
    time: Annotated[float, msgspec.Meta(description="Seconds since the epoch, by the host's clock")]


class HostRecord(Record, tag="host"):
    """One second of a host's counters. A feature without a value is left out."""

    features: dict[str, float]


class FlowRecord(Record, tag="flow"):
    """A verdict on one TCP flow. A measure without a value is left out."""

    event: FlowEvent
    local: str
    peer: str
    diagnosis: str
    confidence: float
    limited_by: str | None
    evidence: str
    previous: str | None
    measures: dict[str, float]
    losses: Annotated[list[float], msgspec.Meta(description="In each poll of the window")] = []
    container: str | None = None
    sender: str | None = None  # with `receiver`, the two hosts that a fleet agent joined
    receiver: str | None = None

    def __post_init__(self) -> None:
        self.measures = {name: value for name, value in self.measures.items() if isfinite(value)}


class NetworkRecord(Record, tag="network"):
    """A fault on the way to a peer network, while its sockets have a finding about the path."""

    event: Literal["start", "ongoing", "end"]
    network: str
    diagnosis: str
    scope: Literal["peer", "network", "everything"]
    peer: str | None
    evidence: str


class DamageRecord(Record, tag="damage"):
    """Packets that reached the host with a bad checksum or CRC, in the seconds up to `time`."""

    seconds: float
    errors: float
    segments: float
    addresses: list[str]


class FindingRecord(Record, tag="finding", omit_defaults=True):
    """A finding, as it starts, changes, goes on or ends. `cause`, `subject` and `start` name it."""

    event: FindingEvent
    cause: str
    severity: Severity
    subject: str
    title: str
    evidence: str
    next_step: str
    start: float
    muted: bool = False
    port: int | None = None
    peer: str | None = None
    route: str | None = None
    process: str | None = None
    container: str | None = None
    measures: dict[str, float] = {}
    also_seen: Annotated[list[str], msgspec.Meta(description="The causes that it explains")] = []
    reason: Annotated[str | None, msgspec.Meta(description="Why it ended")] = None


class CollectorsRecord(Record, tag="collectors"):
    """The collectors that gave no data from `start` to `time`. All others worked."""

    start: float
    down: list[str]
    off: Annotated[list[str], msgspec.Meta(description="Has `tcp` while `tcp.enabled` is false")]


class Driver(msgspec.Struct):
    """How far one resource moves a prediction, in the prediction's unit, and its main counter."""

    feature: str
    effect: float
    resource: str = ""

    def __post_init__(self) -> None:
        self.resource = self.resource or resource_of(self.feature)


class ForecastEntry(msgspec.Struct):
    """The mean of the minute that ends `ahead` seconds later, with its 90% interval."""

    ahead: int
    value: float
    lower: float
    upper: float


class PredictionRecord(Record, tag="prediction"):
    """A model's prediction and its interval or, in `withheld`, why there is none.

    `model_version` is 0 where no model answered, as when the recent median is served instead.
    """

    model: str
    model_version: int
    target: str
    unit: str | None
    prediction: float | None
    lower: float | None
    upper: float | None
    withheld: str | None
    drivers: list[Driver]
    degraded: Annotated[
        str | None, msgspec.Meta(description="Why this is only the best that the agent has")
    ] = None
    from_counters: Annotated[
        float | None, msgspec.Meta(description="The prediction before recent labels corrected it")
    ] = None
    beyond_seen_load: bool = False
    forecasts: list[ForecastEntry] = []
    headroom: Annotated[
        float | None,
        msgspec.Meta(description="The unused share of the load at which the objective is reached"),
    ] = None
    full_in_seconds: Annotated[
        float | None, msgspec.Meta(description="Until no headroom is left, while the load rises")
    ] = None
    hosts_needed: int | None = None
    objective: Annotated[float | None, msgspec.Meta(description="In seconds")] = None
    pooled: Annotated[
        bool, msgspec.Meta(description="The hosts are not those that the model learned from")
    ] = False


class LabelRecord(Record, tag="label", omit_defaults=True):
    """A measured value of a service's metric, for models to learn from."""

    service: str
    value: float
    unit: str | None = None
    measure: Annotated[
        str, msgspec.Meta(description="Changes with the unit, query or probe. Compare only alike")
    ] = ""
    window: Annotated[
        float, msgspec.Meta(description="The seconds up to `time` that it covers")
    ] = 0.0
    incident: Annotated[
        LabelIncident | None,
        msgspec.Meta(
            description="Why no model learns from it. If `unanswered`, it is a lower bound"
        ),
    ] = None


class ResponseEntry(msgspec.Struct, omit_defaults=True):
    """A local port's or a dependency's response times, in seconds. `rate` is requests a second."""

    side: Literal["server", "client"]
    port: int
    mean: float
    peer: str = ""
    p95: float | None = None
    usual: float | None = None
    network: float | None = None
    rate: float | None = None
    in_container: Annotated[
        bool, msgspec.Meta(description="Its sockets are a container's, or its peer is a pod")
    ] = False
    unanswered: Annotated[
        bool,
        msgspec.Meta(description="No answers come, and `mean` is how long requests have waited"),
    ] = False
    workload: Annotated[
        str | None, msgspec.Meta(description="The container, or the pods, whose sockets they are")
    ] = None


class ResponsesRecord(Record, tag="responses"):
    """Every port and dependency that has a mean response time, over the 30 s up to `time`."""

    endpoints: list[ResponseEntry]


class PortRequests(msgspec.Struct, omit_defaults=True):
    """A local port's requests a second, and their mean response time in seconds."""

    port: int
    rate: float
    is_counted: Annotated[bool, msgspec.Meta(description="Otherwise `rate` is only a guess")]
    mean: float | None = None
    unanswered: Annotated[
        int, msgspec.Meta(description="The requests that wait, while no answers come")
    ] = 0


class RequestsRecord(Record, tag="requests"):
    """One poll's requests, for a fleet's agent. It comes before that poll's row."""

    ports: list[PortRequests]


class PodEntry(msgspec.Struct):
    host: Annotated[str, msgspec.Meta(description="Its namespace, workload and name, with slashes")]
    features: dict[str, float]
    ports: list[PortRequests]


class PodsRecord(Record, tag="pods", omit_defaults=True):
    """One poll of the pods whose workloads are services, and those that are no longer ready."""

    pods: list[PodEntry]
    left: list[str] = []


class CallsRecord(Record, tag="calls", omit_defaults=True):
    """What a host serves and calls, for a fleet's agent to join with the others'."""

    addresses: list[str]
    ports: list[ServedPort]
    calls: list[Call]
    cpu: Annotated[float | None, msgspec.Meta(description="The busy share of CPU time")] = None
    poll_seconds: Annotated[float, msgspec.Meta(gt=0, le=60)] = 1
    listening: Annotated[list[int], msgspec.Meta(description="The lowest ports, busy or not")] = []


class IncidentRecord(Record, tag="incident", omit_defaults=True):
    """Findings with one root, as the group starts, changes, goes on or ends."""

    event: FindingEvent
    incident: Annotated[str, msgspec.Meta(description="The same in all of its records")]
    start: float
    severity: Severity
    summary: Annotated[str, msgspec.Meta(description="A sentence that ' at 03:12' can end")]
    root: Root
    page: Annotated[
        str, msgspec.Meta(description="The host in whose name it pages: the first of its pool")
    ]
    evidence: Annotated[list[str], msgspec.Meta(description="Sentences on why this is the root")]
    findings: Annotated[list[Member], msgspec.Meta(description="The root's, then the worst")]
    page_cause: Annotated[str, msgspec.Meta(description="The cause when it first paged")] = ""
    ruled_out: Annotated[str | None, msgspec.Meta(description="'It is not the network.'")] = None
    alternative: Annotated[Root | None, msgspec.Meta(description="When the root is unsure")] = None
    changes: Annotated[list[str], msgspec.Meta(description="At the root, just before")] = []
    victims: Annotated[list[str], msgspec.Meta(description="The nearest to users first")] = []
    more_findings: Annotated[int, msgspec.Meta(description="Past those that are listed")] = 0
    magnitude: Annotated[
        float, msgspec.Meta(description="The main measure of the root's finding, such as a latency")
    ] = 0.0
    private_names: Annotated[
        list[str], msgspec.Meta(description="Of containers and their peers, in its sentences")
    ] = []
    reason: Annotated[str | None, msgspec.Meta(description="Why it ended")] = None


class MapRecord(Record, tag="map", omit_defaults=True):
    """Who calls whom. The members of a large pool that fare alike are one node."""

    nodes: list[Node]
    edges: list[Edge]
    hosts: list[HostSummary]
    left_out: Annotated[int, msgspec.Meta(description="Quiet nodes past the cap")] = 0


class GoodbyeRecord(Record, tag="goodbye"):
    """The agent stopped cleanly, so the silence that follows is no fault. It may start again."""


class Envelope(msgspec.Struct):
    """The keys that every record gains on the wire."""

    version: int
    id: Annotated[str, msgspec.Meta(description="The same in every copy, and never reused")]
    host: str


def any_record() -> Any:
    """The union of every kind, for a decoder."""
    return Union[*Record.__subclasses__()]


def wire_json(record_id: str, host: str, record_json: bytes) -> bytes:
    """One flat object, from a record that is already JSON."""
    envelope = msgspec.json.encode(Envelope(WIRE_VERSION, record_id, host))
    return envelope[:-1] + b"," + record_json[1:]


def wire_schema() -> dict[str, Any]:
    """The JSON Schema that is published as docs/record.schema.json."""
    kinds = Record.__subclasses__()
    (envelope, *references), definitions = msgspec.json.schema_components((Envelope, *kinds))
    definitions["Envelope"]["properties"]["version"] = {"const": WIRE_VERSION}
    for kind in kinds:
        definitions[kind.__name__]["description"] = inspect.getdoc(kind)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "htl-agent record",
        "allOf": [envelope, {"oneOf": references}],
        "$defs": definitions,
    }
