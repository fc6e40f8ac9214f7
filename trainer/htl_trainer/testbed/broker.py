"""The Kafka that the demo's records pass through: the mock cluster, or one that the user names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka import KafkaException, Producer

from htl_agent.brokers.settings import KafkaSettings
from htl_agent.core.errors import InputError
from htl_trainer.testbed.forwarding import Endpoint
from htl_trainer.testbed.mock_kafka import API_VERSION, MockKafka

TOPIC = "htl-demo"
_ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Broker:
    endpoints: list[Endpoint]  # as the cluster advertises them

    @property
    def table(self) -> dict[str, object]:
        """An agent's `[kafka]`. Every Kafka from 2.3 on speaks the mock's version too."""
        brokers = [f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.endpoints]
        return {"brokers": brokers, "topic": TOPIC, "api_version": API_VERSION}


@contextmanager
def reach_broker(address: str | None) -> Iterator[Broker]:
    if address is not None:
        yield _describe(address)
        return
    with MockKafka() as mock:
        mock.create_topic(TOPIC, 4)
        yield _describe(mock.address)


def _describe(address: str) -> Broker:
    try:
        KafkaSettings(brokers=(address,))
    except ValueError:
        raise InputError("--kafka takes one broker, as HOST:PORT") from None
    client = Producer({"bootstrap.servers": address, "log_level": 0})
    try:
        cluster = client.list_topics(TOPIC, timeout=_ANSWER_SECONDS)
    except KafkaException as error:
        cause = error.args[0].str()
        raise InputError(f"--kafka {address}: no answer without TLS or SASL: {cause}") from None
    problem = cluster.topics[TOPIC].error
    if problem and problem.code() != problem.LEADER_NOT_AVAILABLE:  # as while it is being made
        raise InputError(f"--kafka {address}: the demo needs the topic {TOPIC}: {problem.str()}")
    return Broker([(str(broker.host), broker.port) for broker in cluster.brokers.values()])
