"""The interface of a source of labels."""

from typing import Literal, NamedTuple, Protocol, get_args

Reason = Literal[
    "timeout", "unreachable", "error_reply", "invalid", "no_value", "stale", "repeated"
]
REASONS: tuple[Reason, ...] = get_args(Reason)


class LabelError(Exception):
    """A measurement that gave no label. The message is one line, and holds no secret.

    `is_outage` if a client would have failed too, and not only for this agent's login or config.
    """

    def __init__(self, reason: Reason, message: str, *, is_outage: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.is_outage = is_outage
        self.lower_bound: Measured | None = None  # of a probe that timed out


class Measured(NamedTuple):
    time: float
    value: float
    is_lower_bound: bool = False  # the answer had not come after `value`


class Attempt(NamedTuple):
    """One request of a probe."""

    time: float
    failure: str | None  # only of an outage


Reading = Measured | LabelError


class Source(Protocol):
    def read(self) -> list[Reading]:
        """What is new. Raises LabelError if the attempt as a whole fails."""

    def close(self) -> None: ...
