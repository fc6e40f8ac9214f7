"""What every source of labels is."""

from typing import Literal, NamedTuple, Protocol, get_args

Reason = Literal[
    "timeout", "unreachable", "error_reply", "invalid", "no_value", "stale", "repeated"
]
REASONS: tuple[Reason, ...] = get_args(Reason)


class LabelError(Exception):
    """A measurement that gave no label. The message is one line, and holds no secret."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Measured(NamedTuple):
    time: float
    value: float


Reading = Measured | LabelError


class Source(Protocol):
    def read(self) -> list[Reading]:
        """What is new. Raises LabelError if the attempt as a whole fails."""

    def close(self) -> None: ...
