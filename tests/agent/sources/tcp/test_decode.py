import socket
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyroute2.netlink.diag import MarshalDiag

from htl_agent.core.tcp_stats import Stat
from htl_agent.sources.tcp.decode import _INFO, decode
from htl_agent.sources.tcp.netlink import _ends_the_dump
from htl_agent.sources.tcp.sockets import endpoints
from tests.support.netlink import DONE, attribute, info, reply
from tests.support.reference_data import reference


def test_fields_come_from_their_places_in_tcp_info():
    (stats,) = decode(reply(attribute(8, b"\0"), attribute(2, info()))).stats
    assert stats[[Stat.rtt, Stat.retrans, Stat.minrtt, Stat.reord_seen]].tolist() == [
        68,
        100,
        148,
        220,
    ]
    assert stats[Stat.bytes_sent] == 200 + (204 << 32)


def test_fields_past_an_old_kernels_length_are_missing_not_zero():
    old, new = decode(reply(attribute(2, info(144))) + reply(attribute(2, info(288)))).stats
    assert old[Stat.segs_in] == 140
    assert np.isnan(old[[Stat.notsent, Stat.minrtt, Stat.dsack_dups, Stat.busy]]).all()
    assert not np.isnan(new[list(_INFO)]).any()


def test_a_socket_without_tcp_info_has_only_its_queues_and_timer():
    (stats,) = decode(reply() + DONE).stats
    assert np.flatnonzero(~np.isnan(stats)).tolist() == [
        Stat.recv_q,
        Stat.send_q,
        Stat.timer,
        Stat.retries,
    ]


def test_sentinels_are_unset():
    huge = 0xFFFFFFFF
    unset = info(at76=0x7FFFFFFF, at148=huge, at104=huge, at108=huge)
    (stats,) = decode(reply(attribute(2, unset))).stats
    assert np.isnan(stats[[Stat.ssthresh, Stat.minrtt, Stat.pacing_rate]]).all()


def test_a_mapped_address_is_the_ipv4_one():
    mapped = reply(family=socket.AF_INET6, local="::ffff:10.0.0.1", peer="::ffff:10.0.0.2")
    native = reply(family=socket.AF_INET6, local="2001:db8::1", peer="2001:db8::2")
    assert [endpoints(ends) for ends in decode(reply() + mapped + native).ends] == [
        ("10.0.0.1:443", "10.0.0.2:51000"),
        ("10.0.0.1:443", "10.0.0.2:51000"),
        ("[2001:db8::1]:443", "[2001:db8::2]:51000"),
    ]


others = st.lists(st.builds(attribute, st.integers(3, 30), st.binary(max_size=20)), max_size=4)


@given(st.lists(st.tuples(others, others, st.integers(26, 80), st.integers(1, 2**64 - 2))))
def test_any_mix_of_attributes_and_lengths_decodes(sockets):
    replies = [
        reply(*before, attribute(2, info(4 * words, at68=row)), *after, cookie=cookie)
        for row, (before, after, words, cookie) in enumerate(sockets)
    ]
    decoded = decode(b"".join(replies) + DONE)
    rows = zip(decoded.stats[:, Stat.rtt].tolist(), decoded.ends["cookie"].tolist(), strict=True)
    assert sorted(rows) == list(enumerate(cookie for *_, cookie in sockets))


@given(st.integers(0, 331), st.binary(min_size=1, max_size=4), st.integers(0, 700))
def test_damaged_replies_give_rows_or_a_value_error(at, damage, cut):
    replies = bytearray(reply(attribute(8, b"\0"), attribute(2, info())) * 2)
    replies[at : at + len(damage)] = damage
    try:
        assert len(decode(bytes(replies[:cut]))) <= 2
    except ValueError as error:
        assert "sock_diag" in str(error)


def test_the_end_of_a_dump_is_found_alone_or_behind_sockets():
    assert _ends_the_dump(memoryview(DONE))
    assert _ends_the_dump(memoryview(reply() + DONE))
    lookalike = struct.pack("=IHHIIi", 20, 3, 2, 5, 6, 0)
    assert not _ends_the_dump(memoryview(reply(attribute(2, lookalike))))


def test_the_kernels_refusal_is_an_error():
    refusal = struct.pack("=IHHIIi", 36, 2, 0, 0, 77, -95) + bytes(16)
    with pytest.raises(OSError, match="not supported"):
        _ends_the_dump(memoryview(refusal))


@pytest.mark.parametrize("kernel", ["4.19.319", "5.4.281", "5.15.164", "6.1.103"])
def test_older_kernels_replies_agree_with_pyroute2(kernel):
    capture = (reference("netlink") / f"linux-{kernel}.pcap").read_bytes()
    at, compared = 24, 0
    while at < len(capture):
        (length,) = struct.unpack_from("<I", capture, at + 8)
        datagram = capture[at + 32 : at + 16 + length]  # past the record's and the link's headers
        is_sock_diag = capture[at + 31] == 4
        at += 16 + length
        if not is_sock_diag or struct.unpack_from("<HH", datagram, 4) != (20, 2):
            continue  # a request, the end of a dump, or routing traffic
        sockets = decode(datagram)
        messages = [it for it in MarshalDiag().parse(datagram) if it["header"]["type"] == 20]
        messages.sort(key=lambda it: it["idiag_cookie"])
        sockets = sockets[np.argsort(sockets.ends["cookie"])]
        for ends, stats, message in zip(sockets.ends, sockets.stats, messages, strict=True):
            assert ends["local_port"] == message["idiag_sport"]
            if theirs := message.get_attr("INET_DIAG_INFO"):
                for name in "rtt", "rttvar", "segs_out", "data_segs_in", "delivery_rate":
                    assert stats[Stat[name]] == theirs[f"tcpi_{name}"]
                assert stats[Stat.reord_seen] >= 0
                compared += 1
    assert compared >= 20
