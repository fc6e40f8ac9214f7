import itertools

from tests.apache_kafka.reader import reading
from tests.support.journals import flow
from tests.support.kafka import drained, running_sink, times
from tests.support.programs import wait_for


def test_no_record_is_lost_when_the_leader_of_three_is_killed_in_mid_stream(
    cluster, journal, tmp_path
):
    def replicas_in_sync():
        partition = cluster.topics()[broker.topic].partitions[0]
        return partition.leader if len(partition.isrs) == 3 else None

    def write_until(condition, what):
        def step():
            journal.write([flow(next(seconds)) for _ in range(5)])
            return condition()

        wait_for(step, what, 180)

    broker, seconds = cluster.create_topic([[3, 2, 1]], min_insync_replicas=2), itertools.count()
    settings = broker.settings()
    with running_sink(settings, journal) as sink, reading(settings, tmp_path) as reader:
        write_until(lambda: len(reader.times) >= 100, "a stream")
        leader = cluster.wait(replicas_in_sync, "three replicas in sync")
        assert leader != 1, "the controller must not be the one that is killed"
        journal.write([flow(next(seconds)) for _ in range(500)])
        cluster.nodes[leader].kill()
        write_until(lambda: sink.health().last_error, "the sink to notice")
        sent = sink.health().sent
        write_until(lambda: sink.health().sent > sent + 100, "a new leader to take records")
        written, health = next(seconds), drained(sink)
        reader.await_times(range(written))
    assert (health.sent, sum(health.dropped.values())) == (written, 0)
    assert times(broker.records()) == list(range(written))
