import os

import pytest

from tests.support.watched_world import World


@pytest.fixture
def new_world(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # hours of heartbeats
    return lambda **options: World(tmp_path, **options)


@pytest.fixture
def settled_world(new_world):
    """Makes a service whose first model has passed its probation and its first refinement."""

    def make(**options):
        world = new_world(**options)
        world.run_until("confirmed")
        world.run(100)
        return world

    return make


@pytest.fixture
def world(settled_world):
    return settled_world()
