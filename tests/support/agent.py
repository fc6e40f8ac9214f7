"""A real agent in a child process, on a port that the system picks."""

import http.client
import json
import re
import subprocess
from contextlib import closing, nullcontext

from prometheus_client.parser import text_string_to_metric_families

from htl_agent.web.tokens import new_token, vouching
from tests.support.programs import BIN, wait_for


class RunningAgent:
    def __init__(self, folder, config="", namespace=None, program=BIN / "htl-agent", **options):
        folder.mkdir(exist_ok=True)
        self.state_dir = folder / "state"
        self.config_path = folder / "agent.toml"
        self._log = folder / "agent.log"
        self._inside = namespace.entered if namespace else nullcontext
        self.configure(config)
        with self._inside(), self._log.open("w") as log:
            command = [program, "--config", self.config_path]
            self.process = subprocess.Popen(command, stderr=log, cwd=folder, **options)
        try:
            wait_for(
                lambda: self.process.poll() is not None or "serving http" in self.log, "a start"
            )
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def configure(self, config):
        listen = "" if "listen" in config else 'listen = "127.0.0.1:0"\n'
        # The machine that runs the tests is often short of CPU, which would be a finding in each.
        host = "" if re.search(r"(?m)^(\[host\]|host\.)", config) else "host.findings = false\n"
        self.config_path.write_text(f'state_dir = "state"\n{listen}{host}{config}')

    @property
    def log(self):
        return self._log.read_text()

    @property
    def address(self):
        return re.findall(r"serving https?://(\S+)/metrics", self.log)[-1]

    def get(self, path):
        with self._inside(), closing(http.client.HTTPConnection(self.address, timeout=30)) as web:
            web.connect()
            with vouching(new_token(), web.sock.getpeername()) as headers:
                web.request("GET", path, headers=headers)
                response = web.getresponse()
            body = response.read().decode()
            assert response.status == 200, body
            return body

    def status(self):
        return json.loads(self.get("/status"))

    def metric(self, name, **labels):
        return metric(self.get("/metrics"), name, **labels)


def metric(exposition, name, **labels):
    """The one series with these labels, or None."""
    found = [
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    assert len(found) <= 1
    return found[0] if found else None
