"""Where the consumer stopped, and what it knew of the hosts' clocks."""

import logging
from pathlib import Path

import msgspec

from htl_agent.errors import InputError
from htl_agent.files import write_atomically

log = logging.getLogger(__name__)

FORMAT = 1


class Bookmark(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    topic: str
    positions: dict[int, int] = {}
    clocks: dict[str, float] = {}

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self), 0o600)


class _Versioned(msgspec.Struct):
    format: int


def load_bookmark(path: Path, topic: str) -> Bookmark:
    """Losing it costs little: rows that are read again are known as repeats."""
    try:
        text = path.read_bytes()
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise InputError(f"{path}: format {version}; this release reads {FORMAT}")
        bookmark = msgspec.json.decode(text, type=Bookmark)
        if bookmark.topic == topic:
            return bookmark
    except FileNotFoundError:
        pass
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        log.warning("%s: %s; reading the topic's recent records again", path, error)
    return Bookmark(topic=topic)
