"""A broker that is down, slow, flapping and refusing, and the backlog afterwards."""

import random
import signal
import time

import numpy as np
import pytest

from htl_agent.core.rows import HostRow
from tests.faults.harness import (
    HOST_ONLY,
    MEGABYTE,
    await_delivery,
    await_polls,
    footprint,
    health,
    journal_records,
    scaled,
    stop,
)
from tests.support.agent import RunningAgent
from tests.support.journals import opened, prediction
from tests.support.programs import wait_for

NOT_LEADER, NOT_ENOUGH_REPLICAS, FORBIDDEN, INVALID_RECORD = 6, 19, 29, 87
FLAPS, OUTAGE_POLLS = scaled(3, 60), scaled(5, 600)
pytestmark = [pytest.mark.slow, pytest.mark.timeout(scaled(420, 1800))]


def test_polls_go_on_and_only_what_is_counted_is_lost(tmp_path, broker, tap):
    def noticed():
        wait_for(lambda: not health(agent, "kafka")["connected"], "the trouble to show")

    def outage():
        noticed()
        await_polls(agent, OUTAGE_POLLS)
        assert agent.metric("htl_kafka_backlog_records") > 0

    mock, rng = broker.mock, random.Random(0)
    with RunningAgent(tmp_path, f"{HOST_ONLY}{broker.toml()}timeout_seconds = 1\n") as agent:
        await_delivery(agent)
        before = footprint(agent)

        mock.take_down()
        outage()
        mock.bring_up()
        await_delivery(agent)

        mock.delay_answers(1.5)
        outage()
        mock.delay_answers(0)
        await_delivery(agent)

        for _ in range(FLAPS):
            for change in mock.take_down, mock.bring_up:
                change()
                time.sleep(rng.uniform(0, scaled(0.2, 1.5)))
        await_delivery(agent)

        for code in scaled([NOT_ENOUGH_REPLICAS], [NOT_ENOUGH_REPLICAS, NOT_LEADER, FORBIDDEN] * 3):
            mock.fail_writes(code)
            await_delivery(agent)
        assert not any(health(agent, "kafka")["dropped"].values())

        mock.fail_writes(*[INVALID_RECORD] * 4)
        wait_for(lambda: health(agent, "kafka")["dropped"]["rejected"], "a counted drop")
        await_polls(agent, 4)
        ids = {record.id for record in journal_records(agent.state_dir)}
        await_delivery(agent)
        rejected = agent.metric("htl_kafka_dropped_records_total", reason="rejected")
        wait_for(lambda: len(ids - tap.records().keys()) <= rejected, "all other records")

        wait_for(lambda: footprint(agent).descriptors <= before.descriptors + 2, "descriptors")
        wait_for(lambda: footprint(agent).threads <= before.threads + 1, "threads to end")
        after = footprint(agent)
        stop(agent)
    print(f"\nkafka: {len(ids)} records, {rejected:.0f} rejected, {tap.repeats} repeats")
    print(before, after, agent.log, sep="\n")
    assert 1 <= rejected <= 4
    assert after.megabytes - before.megabytes < 15
    assert agent.log.count("Kafka") <= 10


def test_an_hours_backlog_drains_in_flat_memory(tmp_path, broker, request):
    names = tuple(f"interface{number}_rxkB/s" for number in range(400))
    values = np.random.default_rng(0).exponential(100, (3600, len(names)))
    values[:, ::2] = 0
    with opened(tmp_path / "state") as journal:
        for moment, row in enumerate(values, round(time.time()) - len(values)):
            journal.append([HostRow(moment, names, row), prediction(moment)])
            if moment % 600 == 0:
                journal.write([])
    ids = {record.id for record in journal_records(tmp_path / "state")}
    assert len(ids) == 7200

    def drained():
        seen.append(footprint(agent).megabytes)
        return health(agent, "kafka")["sent"] >= len(ids)

    broker.mock.take_down()
    config = f"poll_seconds = 0.25\ntcp.enabled = false\n{broker.toml()}timeout_seconds = 2\n"
    with RunningAgent(tmp_path, config) as agent:
        wait_for(lambda: health(agent, "kafka")["last_error"], "a failed attempt")
        seen = [footprint(agent).megabytes]
        agent.process.send_signal(signal.SIGSTOP)  # the mock would forget what the tap is late for
        broker.mock.bring_up()
        tap = request.getfixturevalue("tap")
        tap.await_ends()
        agent.process.send_signal(signal.SIGCONT)
        wait_for(drained, "the backlog to drain", 360)
        await_delivery(agent)
        assert not any(health(agent, "kafka")["dropped"].values())
        stop(agent)
    wait_for(lambda: ids <= tap.records().keys(), "every record on the topic")
    sent = sum(map(len, tap.records().values())) / MEGABYTE
    print(f"\nbacklog: {sent:.0f} MB sent; memory {seen[0]:.1f} MB, at most {max(seen):.1f} MB")
    assert max(seen) - seen[0] < sent / 4
