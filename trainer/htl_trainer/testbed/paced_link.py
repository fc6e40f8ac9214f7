"""A slow link on loopback that takes no privilege: TCP paces a server's answers, so they queue.

It is a process of its own, so that nothing else delays them.
"""

import json
import socket
import sys

from htl_trainer.testbed.forwarding import Endpoint, forwarding
from htl_trainer.testbed.workspace import Workspace

_LOOPBACK = "127.0.0.1"
_SO_MAX_PACING_RATE = 47
_ETHERNET_SEGMENT = 1448


def start_link(workspace: Workspace, server: Endpoint, mbit: float) -> Endpoint:
    """Returns the address for clients."""
    name = f"link-{mbit:g}mbit"
    workspace.start(
        name, [sys.executable, "-m", __name__, json.dumps([server, mbit])], realtime=True
    )
    return _LOOPBACK, workspace.wait_for(lambda: workspace.printed(name, int), "the link")[0]


def _run(server: Endpoint, mbit: float) -> None:
    listener = socket.create_server((_LOOPBACK, 0))
    # Accepted sockets inherit these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _ETHERNET_SEGMENT)
    listener.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, round(mbit * 125_000))
    with forwarding(listener, server):
        print(listener.getsockname()[1], flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _run(*json.loads(sys.argv[1]))
