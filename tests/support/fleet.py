"""Other hosts' records, and labels, as they reach an agent."""

import json
import socket
import threading
import time
import uuid
from contextlib import contextmanager

from confluent_kafka import Producer


def host_record(host, moment, features, **changes):
    record = {"version": 1, "id": uuid.uuid4().hex, "host": host, "kind": "host", "time": moment}
    return json.dumps(record | {"features": features} | changes).encode()


def producer(broker):
    return Producer({"bootstrap.servers": broker.address, "log_level": 0, "linger.ms": 20})


@contextmanager
def reporting(broker, hosts, period=0.25):
    """Sends each of `hosts`' features once a period. The dict may be changed meanwhile."""
    client, done = producer(broker), threading.Event()

    def report():
        while not done.wait(period - time.time() % period):
            for host, features in list(hosts.items()):
                client.produce(broker.topic, host_record(host, time.time(), features), host)
            client.poll(0)

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        client.flush(10)


def push(state_dir, service, text):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.sendto(text.encode(), str(state_dir / "labels" / f"{service}.sock"))
