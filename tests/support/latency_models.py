"""Latency models of the simulated service, fitted once in a test process."""

from functools import cache

from htl_trainer.latency.api import train
from tests.support.services import service


@cache
def trained():
    """The outcome of training on two hosts, kv1 and kv2."""
    return train(service(300))
