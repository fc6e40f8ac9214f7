import pytest

from htl_agent.core.errors import InputError
from htl_trainer.datasets.load import FeatureFile, Inputs, load_features


def table(name, keys):
    return f"{name},cpu,ms\n" + "".join(f"{key},{at},{at + 1}\n" for at, key in enumerate(keys))


@pytest.mark.parametrize(
    ("name", "cells", "is_feature"),
    [
        ("load", [10, 10, 20, 20, 30, 30], True),
        ("users", [1, 2, 3, 4, 5, 6], True),
        ("x", [10, 20, 30, 40, 50, 60], True),
        ("bytes", [1700000000 + n for n in (5, 900, 20, 70000, 300, 8)], True),
        ("step", [1, 1, 2, 2, 3, 3], False),
        ("", [0, 1, 2, 0, 1, 2], False),
        ("time", [0.31, 0.12, 0.9, 0.25, 0.11, 0.4], False),
        ("time", [0, 1, 2, 0, 1, 2], False),
        ("date", ["2024-03-15"] * 3 + ["2024-03-16"] * 3, False),
        ("phase", list("aabbaa"), False),
    ],
)
def test_a_column_that_does_not_look_like_a_key_leaves_the_rows_in_order(
    load, name, cells, is_feature
):
    text = table(name, cells)
    dataset = load(text, text, "ms")
    assert dataset.labels.tolist() == [1, 2, 3, 4, 5, 6]
    assert dataset.names == ((name, "cpu") if is_feature else ("cpu",))
    assert "in order" in dataset.key


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("n", [5, 6, 7]),
        ("elapsed", [0, 5, 10]),
        ("when", [1700000000, 1700000015, 1700000030]),
        ("index", [7, 2, 40]),
        ("time", [0.5, 1.5, 4]),
    ],
)
def test_a_column_that_does_is_the_key(read, name, cells):
    found = read(table(name, cells))
    assert (found.key_name, found.times.tolist(), found.names) == (name, cells, ("cpu", "ms"))


def test_a_duration_called_time_gives_way_to_a_column_of_dates(read):
    text = "time,at,cpu\n0.9,2024-03-15 10:00,1\n0.2,2024-03-15 10:01,2\n"
    assert read(text).key_name == "at"


def test_dashes_under_the_header_take_no_position(read):
    assert read("load,cpu\n-,-\n10,1\nNA,NA\n10,2\n").keys == ["1", "2", "3"]


def test_the_user_may_name_the_key(load):
    dataset = load(table("x", [10, 20, 40]), "ms,x\n7,40\n5,10\n6,20\n", "ms", key="x")
    assert (dataset.labels.tolist(), dataset.names) == ([5, 6, 7], ("cpu",))


def test_files_without_keys_pair_by_position_only_if_they_are_equally_long(load):
    features = "load,cpu\n10,1\n10,2\n20,3\n"
    assert load(features, "ms\n5\n6\n7\n", "ms").labels.tolist() == [5, 6, 7]
    with pytest.raises(InputError, match="3 and 2 rows cannot be paired"):
        load(features, "ms\n5\n6\n", "ms")
    with pytest.raises(InputError, match=r"no time or row-number column.*--key"):
        load(features, "row,ms\n1,5\n2,6\n3,7\n", "ms")


def test_files_without_keys_follow_one_another(save):
    files = [FeatureFile(save(f"load,cpu\n10,{cpu}\n10,{cpu}\n")) for cpu in (1, 2)]
    joined = load_features(Inputs(files))
    assert (joined.keys, joined.values[:, 1].tolist()) == (list("1234"), [1, 1, 2, 2])
