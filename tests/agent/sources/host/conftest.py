"""A made-up host whose /proc and /sys the tests write, poll by poll."""

import pytest

from htl_agent.sources.host import HostSampler, HostSettings
from tests.support.procfs import Files, every_file, write_files


class FakeHost(Files):
    def __init__(self, root):
        self.root = root
        self.second = 100
        self.configure()

    def configure(self, **settings):
        self.sampler = HostSampler(HostSettings(**settings), self.root / "proc", self.root / "sys")

    def save(self, folder, second, changes=None):
        return write_files(self.root / folder, every_file(second) | (changes or {}))

    def sysfs(self, files):
        write_files(self.root / "sys", files)

    def poll(self, changes=None, seconds=1, wall=None):
        """The next row, with these files in place of the usual ones."""
        self.second += seconds
        self.save("proc", self.second, changes)
        return self.sampler.sample(self.second, wall or self.second)

    def step(self, file, old, new):
        """The features that have a value once `file` has gone from one text to another."""
        self.poll({file: old})
        features = self.poll({file: new}).present()
        assert not any(self.sampler.status.values())
        return features


@pytest.fixture
def host(tmp_path):
    fake = FakeHost(tmp_path)
    yield fake
    fake.sampler.close()
