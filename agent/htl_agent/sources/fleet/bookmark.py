"""Where the consumer stopped, and the hosts' clock offsets."""

import logging
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_agent.core.formats import OtherFormat, read_stored

log = logging.getLogger(__name__)

FORMAT = 1


class Bookmark(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    topic: str
    positions: dict[int, int] = {}
    clocks: dict[str, float] = {}

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self), 0o600)


def load_bookmark(path: Path, topic: str) -> Bookmark:
    """Losing it costs little: rows that are read again are dropped as repeats."""
    try:
        if (bookmark := read_stored(path, Bookmark, FORMAT)) and bookmark.topic == topic:
            return bookmark
    except OtherFormat:
        raise
    except InputError as error:
        log.warning("%s; reading the topic's recent records again", error)
    return Bookmark(topic=topic)
