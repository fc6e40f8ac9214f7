"""The live path from the kernel's sockets to steady verdicts on flows and peer networks."""

from htl_agent.flows.classifier import Classifier
from htl_agent.flows.networks import NO_NETWORKS, NetworkJudge
from htl_agent.flows.pool import Pool
from htl_agent.flows.report import FlowReport
from htl_agent.flows.steady import SteadyVerdicts
from htl_agent.sources.namespaces.client import OtherNamespaces
from htl_agent.sources.tcp.closed import ClosedSockets
from htl_agent.sources.tcp.filter import SocketFilter
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.sockets import Sockets, joined
from htl_agent.sources.tcp.tracker import FlowTracker

POLLS_PER_REVIEW = 4


class FlowWatch:
    """`sockets` and `classifier` may be replaced between polls, and flows keep their history."""

    def __init__(self, sockets: SocketFilter, classifier: Classifier) -> None:
        self.sockets = sockets
        self.classifier = classifier
        self._dumper = SocketDumper()
        self._namespaces = OtherNamespaces()
        self._closed: ClosedSockets | None = None
        self._tracker = FlowTracker()
        self._steady = SteadyVerdicts()
        self._pool = Pool()
        self._judge = NetworkJudge()
        self._networks = NO_NETWORKS

    def poll(self, monotonic: float) -> FlowReport:
        flows = self._tracker.update(self._dump(monotonic), monotonic)
        ends = flows.ends.take(flows.sending)
        verdicts = self.classifier.judge(flows.windows)
        self._pool.add(monotonic, flows, verdicts, self._drain_closed())
        self._steady.update(ends["cookie"], verdicts)
        if flows.polls % POLLS_PER_REVIEW == 0:
            self._networks = self._judge.review(self._pool.samples(monotonic), ends, verdicts)
        return FlowReport(
            len(flows.ends),
            ends,
            verdicts,
            self._networks,
            self._namespaces.names,
            flows.ends["local"],
        )

    def _dump(self, monotonic: float) -> Sockets:
        helper = self.sockets.settings.namespaces_socket
        others = self._namespaces.dump(self._dumper, helper, monotonic)
        return self.sockets.apply(joined([self._dumper.dump(), *others]))

    def _drain_closed(self) -> Sockets | None:
        self._closed = self._closed or ClosedSockets()
        closed = self._closed.drain()
        return self.sockets.apply(closed) if closed else None

    def close(self) -> None:
        """Let go of the kernel, until the next poll."""
        self._namespaces.close()
        if self._closed:
            self._closed.close()
            self._closed = None
