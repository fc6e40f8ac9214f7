import socket
from contextlib import chdir, closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.grid import FilledSlots, Grid
from htl_agent.sources.labels.push import PushedLabels, parse
from htl_agent.sources.labels.slots import LabelSlots
from htl_agent.sources.labels.source import LabelError, Measured

NOW = 1_800_000_000.0


def test_values_become_one_mean_a_second_even_late_ones():
    slots = LabelSlots(Grid(), [NOW - 7])
    for measured in parse(f"1\r\n\n3 {NOW + 0.2}\n 9\t{NOW - 60.1}".encode(), NOW):
        slots.add(measured, NOW)
    assert slots.finished(NOW, 10) == []
    assert slots.finished(NOW + 2, 10) == [Measured(NOW - 60, 9), Measured(NOW, 2)]
    for taken in (NOW, NOW - 7):
        with pytest.raises(LabelError, match="already"):
            slots.add(Measured(taken, 5), NOW + 2)


@pytest.mark.parametrize(
    "line", ["nan", "inf", "-1", "fast", "1,5", "1 2 3", "1 nan", "1 5", f"1 {NOW * 1000}"]
)
def test_what_is_not_a_measurement_is_refused(line):
    with pytest.raises(LabelError):
        (reading,) = parse(line.encode(), NOW)
        if isinstance(reading, LabelError):
            raise reading
        LabelSlots(Grid(), []).add(reading, NOW)


@given(st.binary() | st.text("0123456789.e- \nnaif").map(str.encode))
def test_no_datagram_gives_a_label_that_is_not_a_number(datagram):
    slots = LabelSlots(Grid(), [])
    for reading in parse(datagram, NOW):
        if isinstance(reading, Measured):
            with suppress(LabelError):
                slots.add(reading, NOW)
    assert all(0 <= label.value < 1e16 for label in slots.finished(NOW + 60, 100))


@given(st.lists(st.integers(1000, 1060)))
def test_filled_slots_agree_with_a_set(added):
    filled = FilledSlots(20)
    for slot in added:
        filled.add(slot)
    expected = {slot for slot in added if slot > max(added) - 20}
    assert {slot for slot in range(900, 1100) if slot in filled} == expected


def test_the_socket_is_private_and_works_under_a_long_path(tmp_path):
    (deep := tmp_path / ("long" * 40)).mkdir()
    path = deep / "labels" / "kv.sock"
    PushedLabels(path).close()
    with closing(PushedLabels(path)) as source, chdir(path.parent):
        assert not path.stat().st_mode & 0o077
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            client.sendto(b"4 100", path.name)
            client.sendto(b"1\n" * 40_000, path.name)
        assert source.read() == [Measured(100, 4)]
        assert [error.reason for error in source.read()] == ["invalid"]
