"""The live path from the kernel's sockets to steady verdicts."""

from htl_agent.models.diagnosis.classifier import Classifier
from htl_agent.models.diagnosis.steady import SteadyVerdicts
from htl_agent.sinks.flow_report import FlowReport
from htl_agent.sources.tcp.filter import SocketFilter
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.tracker import FlowTracker


class FlowWatch:
    """`sockets` and `classifier` may be replaced between polls, and flows keep their history."""

    def __init__(self, sockets: SocketFilter, classifier: Classifier) -> None:
        self.sockets = sockets
        self.classifier = classifier
        self._dumper = SocketDumper()
        self._tracker = FlowTracker()
        self._steady = SteadyVerdicts()

    def poll(self, monotonic: float) -> FlowReport:
        flows = self._tracker.update(self.sockets.apply(self._dumper.dump()), monotonic)
        ends = flows.ends[flows.sending]
        verdicts = self.classifier.judge(flows.windows)
        self._steady.update(ends["cookie"], verdicts)
        return FlowReport(len(flows.ends), ends, verdicts)
