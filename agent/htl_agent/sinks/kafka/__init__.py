"""Sending the journal to Kafka. kafka-python is imported only once there is a broker to reach."""

from htl_agent.brokers.settings import KafkaSettings
from htl_agent.sinks.kafka.sink import KafkaHealth, KafkaSink, probe

__all__ = ["KafkaHealth", "KafkaSettings", "KafkaSink", "probe"]
