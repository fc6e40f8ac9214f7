"""What can become of a record that is handed to Kafka."""

from typing import Literal

Outcome = Literal["sent", "too_large", "rejected"]
