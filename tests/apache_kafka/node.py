"""One Apache Kafka process in KRaft mode, on loopback. Node 1 is also the controller."""

import signal
import subprocess
from pathlib import Path

from tests.support.programs import free_port

_CLUSTER_ID = "aHRsLWFnZW50LXRlc3RzIQ"
_JAVA = (
    *("setpriv", "--pdeathsig", "KILL", "java"),
    *("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_PROTOCOLS = {
    "CONTROLLER": "PLAINTEXT",
    "PLAINTEXT": "PLAINTEXT",
    "SSL": "SSL",
    "SASL_SSL": "SASL_SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
}


def fetch_jars(folder):
    pom = Path(__file__).with_name("pom.xml")
    goal = ("dependency:copy-dependencies", f"-DoutputDirectory={folder}")
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal], check=True)


class Node:
    def __init__(self, number, folder, jars, controller=None, security=()):
        self.number, self._folder = number, folder
        self._java = [*_JAVA, f"-Djava.io.tmpdir={folder}", "-cp", f"{jars}/*"]
        self._process = None
        listeners = ["PLAINTEXT"] if controller else _PROTOCOLS
        self._ports = {name: free_port() for name in listeners}
        properties = {
            "node.id": number,
            "process.roles": "broker" if controller else "broker,controller",
            "controller.quorum.voters": f"1@{(controller or self).address('CONTROLLER')}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in listeners),
            "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
            "log.dirs": folder / "data",
            "log.cleaner.dedupe.buffer.size": 2_000_000,  # the default takes 128 MB of heap
            "broker.heartbeat.interval.ms": 250,
            "num.network.threads": 1,
            "num.io.threads": 2,
            **dict(security),
        }
        folder.mkdir()
        self._config = folder / "server.properties"
        lines = "".join(f"{key}={value}\n" for key, value in properties.items())
        self._config.write_text(lines, encoding="latin-1")
        tool = ("kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", self._config)
        subprocess.run([*self._java, *tool], check=True)

    def address(self, listener="PLAINTEXT"):
        return f"127.0.0.1:{self._ports[listener]}"

    @property
    def is_running(self):
        return self._process is not None

    def start(self):
        """Starts it unless it runs already, and does not wait."""
        if self._process is None:
            with (self._folder / "log").open("a") as log:
                command = [*self._java, "kafka.Kafka", self._config]
                self._process = subprocess.Popen(command, stdout=log, stderr=log)
        self.resume()

    def check_alive(self):
        if self._process:
            assert self._process.poll() is None, (self._folder / "log").read_text()[-4000:]

    def stored_bytes(self, topic):
        return sum(file.stat().st_size for file in self._folder.glob(f"data/{topic}-*/*.log"))

    def freeze(self):
        """The kernel still accepts connections and data, but nothing answers."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        if self._process:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
