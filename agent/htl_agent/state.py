"""Where the journal and the registry live when nothing else is said."""

import os
from pathlib import Path


def default_state_dir() -> Path:
    """systemd's StateDirectory, else the system's place for root, else the user's own."""
    if managed := os.environ.get("STATE_DIRECTORY"):
        return Path(managed.split(":")[0])
    if os.geteuid() == 0:
        return Path("/var/lib/htl-agent")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "htl-agent"
