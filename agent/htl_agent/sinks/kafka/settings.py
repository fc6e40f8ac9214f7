"""Moved."""

from htl_agent.brokers.settings import KafkaSettings

__all__ = ["KafkaSettings"]
