"""A routed path whose last link runs through Debian's wirefilter, for kernels without netem."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from htl_trainer.lab.path import NetworkPath
from tests.support.programs import wait_for

PROGRAMS = ("vde_switch", "wirefilter")


@contextmanager
def wired_path(delay_ms):
    """Gives the path, and a function that sends it commands such as `fifo 0, delay 10+5`."""
    with NetworkPath("routed") as path, ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        router = path.hops[1]
        router.run("ip link delete eth0")

        def start(side, address, ready, *command):
            side.run("ip tuntap add eth0 mode tap")
            side.run(f"ip address add {address}/24 dev eth0")
            side.run("ip link set eth0 up")
            with side.entered():
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.STDOUT,
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            wait_for(ready.exists, command[0])

        hub, control = folder / "hub", folder / "control"
        start(
            router,
            "203.0.113.1",
            hub / "ctl",
            "vde_switch",
            "--hub",
            "--tap",
            "eth0",
            "--sock",
            hub,
        )
        wire = ["wirefilter", "-v", f"{hub}:tap://eth0", "-M", control, "-d", str(delay_ms)]
        start(path.receiver, "203.0.113.2", control, *wire)
        path.receiver.run("ip route add default via 203.0.113.1")
        manager = stack.enter_context(socket.socket(socket.AF_UNIX))
        manager.connect(str(control))

        def tell(commands):
            for command in commands.split(", "):
                manager.sendall(f"{command}\n".encode())
                time.sleep(0.1)  # it takes one command from each read

        yield path, tell
