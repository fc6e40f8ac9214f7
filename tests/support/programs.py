"""Running the installed commands as a user would."""

import socket
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
_RESERVATIONS = []


def run(program, *args, stdin=None, timeout=240, **options):
    command = [BIN / program, *map(str, args)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=timeout, **options
    )


def page_link(address):
    return run("htl-agent", "link", "--listen", address).stdout.strip()


def assert_refused(result, *words):
    """Exit 2 with one line on standard error that holds every word."""
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert str(word) in result.stderr


def wait_for(condition, what, seconds=60, pause=0.05):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return outcome


def free_port():
    """For programs that cannot be given port 0, and for an address where nothing answers.

    It stays bound, so the system gives it to nobody else. A server may still listen on it.
    """
    _RESERVATIONS.append(reserved := socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved.getsockname()[1]
