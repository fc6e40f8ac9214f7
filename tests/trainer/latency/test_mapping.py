import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.errors import InputError
from htl_trainer.latency.mapping import match


def matched(new, old, **overrides):
    """Each side is {name: its usual value}."""
    sides = [(list(side), np.tile(np.float32(list(side.values())), (5, 1))) for side in (new, old)]
    return match(*sides[0], *sides[1], overrides)


def hosts(**loads):
    return {f"{host}:{name}": load for host, load in loads.items() for name in ("tps", "cswch/s")}


def devices(prefix="", **loads):
    counters = ("rxpck/s", "txpck/s")
    return {f"{prefix}{name}_{each}": load for name, load in loads.items() for each in counters}


def test_other_spellings_are_kept_features():
    inherited, seen = matched({"X..memused": 1, "tcpsck": 1}, {"%%memused": 1, "totsck": 1})
    assert inherited == {"X..memused": "%%memused"}
    assert (seen.kept, seen.added, seen.dropped) == (("X..memused",), ("tcpsck",), ("totsck",))


def test_a_replaced_host_inherits_and_an_extra_one_is_added():
    inherited, seen = matched(hosts(kv1=5, kv3=900, kv4=40), hosts(kv1=5, kv2=1000))
    assert seen.hosts == {"kv3": "kv2"}
    assert inherited["kv3:tps"] == "kv2:tps"
    assert (seen.added, seen.dropped) == (("kv4:tps", "kv4:cswch/s"), ())


def test_a_thousand_renamed_interfaces_find_their_counterparts():
    loads = 1.01 ** np.arange(1000)
    old = devices(**{f"eth{number}": load for number, load in enumerate(loads)})
    new = devices(**{f"ens{999 - number}": load for number, load in enumerate(loads)})
    assert matched(new, old)[1].devices == {f"ens{999 - n}": f"eth{n}" for n in range(1000)}


def test_hosts_pair_by_role_then_by_order():
    _, seen = matched(hosts(web9=1, web10=1, db7=1), hosts(db1=1, web1=1, web2=1))
    assert seen.hosts == {"db7": "db1", "web9": "web1", "web10": "web2"}


def test_hosts_with_unrelated_names_pair_by_their_rows():
    _, seen = matched(hosts(ash=900, elm=12), hosts(oak=10, yew=1000))
    assert seen.hosts == {"ash": "yew", "elm": "oak"}


def test_a_lone_host_may_gain_a_name():
    assert matched({"kv1:tps": 1}, {"tps": 1})[0] == {"kv1:tps": "tps"}


def test_renamed_devices_pair_by_kind_and_traffic():
    old = devices("a:", eth0=0, eth1=800, lo=3) | {"a:sda_tps": 800}
    new = devices("b:", ens1=700, ens2=0, lo=3) | {"b:nvme0n1_tps": 0}
    _, seen = matched(new, old)
    assert seen.devices == {"b:ens1": "a:eth1", "b:ens2": "a:eth0", "b:nvme0n1": "a:sda"}
    assert seen.added == seen.dropped == ()


def test_the_user_overrides_hosts():
    new, old = hosts(c=1, d=100), hosts(a=1, b=100)
    assert matched(new, old, C="B")[1].hosts == {"c": "b", "d": "a"}
    assert matched(new, old, c="")[1].added == ("c:tps", "c:cswch/s")


def test_the_user_overrides_devices_on_all_hosts_or_one():
    old = devices("a:", eth0=1, eth1=100) | devices("b:", eth0=1, eth1=100)
    new = devices("a:", eth0=1, ens1=100) | devices("b:", eth0=1, ens1=100)
    assert matched(new, old, eth0="eth1", ens1="eth0")[1].devices == {
        "a:eth0": "a:eth1",
        "a:ens1": "a:eth0",
        "b:eth0": "b:eth1",
        "b:ens1": "b:eth0",
    }
    inherited, _ = matched(new, old, **{"a:ens1": "b:eth0", "b:ens1": ""})
    assert inherited["a:ens1_rxpck/s"] == "b:eth0_rxpck/s"
    assert "b:ens1_rxpck/s" not in inherited


def test_the_user_overrides_single_features():
    new, old = {"c:tcpsck": 1, "c:tps": 1}, {"a:totsck": 1, "a:tps": 1}
    assert matched(new, old, tcpsck="totsck")[0]["c:tcpsck"] == "a:totsck"
    assert matched(new, old, **{"c:tcpsck": "a:totsck", "c:tps": ""})[0] == {"c:tcpsck": "a:totsck"}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"z": "a"}, "new data has no host, device or feature z"), ({"c": "z"}, "has no host z")],
)
def test_an_override_that_names_nothing_is_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        matched(hosts(c=1), hosts(a=1), **overrides)


_NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "a:", "b:", "c:"]),
    st.sampled_from(["", "eth0_", "eth1_", "all_"]),
    st.sampled_from(["tps", "rxpck/s"]),
)
_SIDES = st.dictionaries(_NAMES, st.floats(width=32), min_size=1)


@given(_SIDES, _SIDES)
def test_every_feature_is_accounted_for_once(new, old):
    inherited, seen = matched(new, old)
    assert sorted([*seen.kept, *seen.mapped, *seen.added]) == sorted(new)
    assert sorted([*inherited.values(), *seen.dropped]) == sorted(old)
    assert set(seen.kept) == new.keys() & old.keys()
