"""What can become of a record that is handed to Kafka."""

from typing import Literal

Outcome = Literal["sent", "too_large", "rejected"]


class DeliveryError(Exception):
    """A failure that a later try may not meet. The message is one line, and holds no password."""
