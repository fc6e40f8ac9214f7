from collections import Counter
from contextlib import closing

from htl_agent.latency.running import RunningServices
from htl_agent.latency.settings import ServiceSettings
from htl_agent.sinks.journal import JournalSettings
from tests.support.programs import wait_for


class FailingModels:
    def __init__(self):
        self.asked = Counter()

    def served(self):
        return self

    def get(self, name):
        self.asked[name] += 1
        raise RuntimeError(name)


def test_each_services_lasting_fault_is_logged_once(tmp_path, caplog):
    models = FailingModels()
    with closing(RunningServices(tmp_path, "here", None, models)) as running:
        running.configure([ServiceSettings("a"), ServiceSettings("b")], None, JournalSettings())
        wait_for(lambda: models.asked["b"] > 2, "three rounds")
    assert caplog.messages == [f"service {name} cannot be scored" for name in "ab"]
