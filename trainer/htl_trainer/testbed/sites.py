"""Where the service runs: a fleet of namespaces, or this host alone."""

import signal
import socket
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from htl_trainer.lab.namespace import Namespace
from htl_trainer.testbed import client, plan
from htl_trainer.testbed.broker import Broker
from htl_trainer.testbed.hosts import Host
from htl_trainer.testbed.paced_link import start_link
from htl_trainer.testbed.plan import Pace, Server, Stage
from htl_trainer.testbed.programs import (
    AGENT,
    PASSWORD,
    TRAINER,
    agent_config,
    await_log,
    start_store,
)
from htl_trainer.testbed.workspace import Workspace

SERVICE = "kv"
SCORER, WATCHER, CLIENT = "scorer", "watcher", "client"


@dataclass(frozen=True)
class Choices:
    pace: Pace
    load: str
    seed: int


class Site(ABC):
    """The service and its client, the agent that scores it, and the watcher."""

    stages: tuple[Stage, ...]
    caveat: str  # for the report

    def __init__(self, workspace: Workspace, choices: Choices) -> None:
        self.workspace, self.choices = workspace, choices
        self.config = workspace.folder / f"{SCORER}.toml"
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self) -> None:
        self._configure(self.stages[0])
        self.start_scorer()
        await_log(self.workspace, SCORER, "serving http")
        self.workspace.start(WATCHER, [*TRAINER, "watch", "--config", self.config, "--json"])
        with self._client_network():
            self.workspace.start(CLIENT, [sys.executable, "-m", client.__name__])
        # Relative, because a socket's path may be 107 bytes at most.
        labels = str(Path(SCORER, "labels", f"{SERVICE}.sock"))
        load, seed, tick = self.choices.load, self.choices.seed, self.choices.pace.tick_seconds
        self._tell_client(client.Settings(load, seed, tick, PASSWORD, labels))

    def start_scorer(self) -> None:
        self.workspace.start(SCORER, [*AGENT, "--config", self.config])

    @abstractmethod
    def enter(self, stage: Stage) -> None: ...

    @abstractmethod
    def _configure(self, stage: Stage) -> None: ...

    def _client_network(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _write_config(self, hosts: list[str], **tables: object) -> None:
        pace = self.choices.pace
        service = {
            "name": SERVICE,
            "hosts": hosts,
            "labels": {"push": True, "unit": "ms"},
            "step_seconds": pace.tick_seconds,
        }
        tables |= {"services": [service], "watch": pace.watch}
        agent_config(self.workspace, SCORER, pace.tick_seconds, tables)

    def _tell_client(self, message: client.Settings | client.Order) -> None:
        self.workspace.tell(CLIENT, msgspec.json.encode(message) + b"\n")


class Fleet(Site):
    stages = plan.FLEET
    caveat = (
        "The hosts are network namespaces. Each has its own interfaces, sockets and protocol "
        "counters, but they share one kernel's CPU, memory and disk counters."
    )

    def __init__(self, workspace: Workspace, choices: Choices, broker: Broker) -> None:
        super().__init__(workspace, choices)
        self.hosts: dict[Server, Host] = {}
        self._broker = broker
        self._clients = self._stack.enter_context(Namespace())

    def enter(self, stage: Stage) -> None:
        joining = [server for server in stage.servers if server not in self.hosts]
        tick = self.choices.pace.tick_seconds
        for server in joining:
            self.hosts[server] = Host(self.workspace, server, self._clients, self._broker, tick)
            self._stack.callback(self.hosts[server].close)
        addresses = [self.hosts[server].address for server in stage.servers]
        rates = [server.mbit for server in stage.servers]
        self._tell_client(client.Order(addresses, rates, stage.peak))
        for server in joining:
            self.hosts[server].start_agent()
        self.workspace.wait_for(lambda: self._client_uses(stage), "the client to move")
        leaving = [
            self.hosts.pop(server) for server in [*self.hosts] if server not in stage.servers
        ]
        self.workspace.stop(*(name for host in leaving for name in (host.agent, host.store)))
        for host in leaving:
            host.close()

    def _client_uses(self, stage: Stage) -> bool:
        wanted = [self.hosts[server].address for server in stage.servers]
        ticks = self.workspace.printed(CLIENT, client.Measurement)
        return bool(ticks) and ticks[-1].servers == wanted

    def _configure(self, stage: Stage) -> None:
        self._write_config(["kv*"], kafka=self._broker.table)

    def _client_network(self) -> AbstractContextManager[None]:
        return self._clients.entered()


class SingleHost(Site):
    stages = plan.SINGLE_HOST
    caveat = (
        "This is the single-host version: the counters are this host's own, "
        "with whatever else ran on it meanwhile."
    )

    def start(self) -> None:
        super().start()
        with socket.create_server(("127.0.0.1", 0)) as unused:  # to the store, port 0 means none
            store = unused.getsockname()
        start_store(self.workspace, "store", store)
        await_log(self.workspace, "store", "Ready to accept")
        (server,) = self.stages[0].servers
        self._address = start_link(self.workspace, store, server.mbit)

    def enter(self, stage: Stage) -> None:
        self._tell_client(client.Order([self._address], [1], stage.peak))
        if stage.collectors_off:
            self._configure(stage)
            self.workspace.processes[SCORER].send_signal(signal.SIGHUP)
            await_log(self.workspace, SCORER, "reloaded")

    def _configure(self, stage: Stage) -> None:
        self._write_config([], host={"disable": stage.collectors_off})
