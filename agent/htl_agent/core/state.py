"""Where the journal and the registry live when nothing else is said."""

import os
from contextlib import suppress
from pathlib import Path


def default_state_dir() -> Path:
    """systemd's StateDirectory, else the system's place for root, else the user's own."""
    if managed := os.environ.get("STATE_DIRECTORY"):
        return Path(managed.split(":")[0])
    if os.geteuid() != 0:
        with suppress(RuntimeError):  # a container's user may have no home
            own = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
            return Path(own) / "htl-agent"
    return Path("/var/lib/htl-agent")
