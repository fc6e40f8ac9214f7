"""Keeping the web config current, so that a renewed certificate needs no reload."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from htl_agent.errors import InputError
from htl_agent.files import stamp

if TYPE_CHECKING:
    from htl_agent.sinks.web.access import Access

log = logging.getLogger(__name__)


class Gate:
    """Without a file it is open, and loads none of the libraries that one takes."""

    def __init__(self, path: Path | None = None) -> None:
        self.access: Access | None = None
        if path:
            self._load(path)

    @property
    def scheme(self) -> str:
        return "https" if self.access and self.access.tls else "http"

    def _load(self, path: Path) -> None:
        from htl_agent.sinks.web.access import Access

        self.access = Access(path)
        self._stamps = list(map(stamp, self.access.files))

    def refresh(self) -> None:
        if self.access and (stamps := list(map(stamp, self.access.files))) != self._stamps:
            self._stamps = stamps
            old = self.access
            try:
                self._load(old.files[0])
            except InputError as error:
                log.error("the old web config stays: %s", error)
            # A file is empty for a moment while it is rewritten. Only a reload opens the gate.
            if (old.users and not self.access.users) or (old.tls and not self.access.tls):
                self.access, self._stamps = old, stamps
                log.warning("%s: it takes a reload to switch TLS or passwords off", old.files[0])
