import pytest


def counters(reads, fields=17):
    """A disk whose reads are 4 kB and 2 ms each."""
    return [reads, 0, 8 * reads, 2 * reads, 0, 0, 0, 0, 0, reads, 2 * reads, *[0] * 9][:fields]


def step(host, old, new):
    return host.step("diskstats", host.diskstats(old), host.diskstats(new))


@pytest.mark.parametrize("fields", [14, 15, 18, 20, 23])
def test_every_kernels_line_parses(host, fields):
    features = step(host, {"sda": counters(10, fields - 3)}, {"sda": counters(60, fields - 3)})
    columns = ("tps", "rkB/s", "areq-sz", "await", "%util", "aqu-sz")
    assert [features[f"sda_{column}"] for column in columns] == [50, 200, 4, 2, 5, 0.1]
    assert ("sda_dkB/s" in features) == ("dtps" in features) == (fields >= 18)


def test_a_counter_that_falls_has_no_rate_for_one_poll(host):
    wrapped = counters(20)
    wrapped[2] = 5
    features = step(host, {"sda": counters(10)}, {"sda": wrapped})
    assert not {"sda_rkB/s", "sda_areq-sz", "all_rkB/s", "bread/s"} & features.keys()
    assert features["sda_tps"] == 10
    wrapped[2] = 25
    assert host.poll({"diskstats": host.diskstats({"sda": wrapped})}).present()["sda_rkB/s"] == 10


@pytest.mark.parametrize(
    ("drives", "others"),
    [
        ("sda sdaa", "sda1 sda12 sdaa1"),
        ("nvme0n1 nvme0n11 mmcblk0", "nvme0n1p1 nvme0c0n1 mmcblk0p2"),
        ("nvme0c0n1 nvme0c1n1", ""),
        ("sda sdb", "md0 md127p1 dm-0 dm-12 bcache0 drbd1 zram0"),
        ("xvda1 rbd1 rbd12", ""),
    ],
)
def test_totals_count_each_request_once(host, drives, others):
    names = f"{drives} {others}".split()
    features = step(host, dict.fromkeys(names, counters(1)), dict.fromkeys(names, counters(11)))
    assert features["all_tps"] == features["tps"] == 10 * len(drives.split())
    assert all(features[f"{name}_tps"] == 10 for name in names)


def test_total_utilisation_is_the_busiest_drives(host):
    old = dict.fromkeys(["sda", "sdb"], counters(1))
    assert step(host, old, {"sda": counters(901), "sdb": counters(301)})["all_%util"] == 90


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, {"sda", "sdb"}),
        ({"exclude_disks": ("sdb*",)}, {"sda"}),
        ({"include_disks": ("loop3",)}, {"sda", "sdb", "loop3"}),
    ],
)
def test_loop_devices_and_unused_slots_are_left_out(host, settings, kept):
    host.configure(**settings)
    disks = dict.fromkeys(["sda", "sdb", "loop0", "loop3"], counters(5)) | {"sr0": counters(0)}
    features = step(host, disks, disks)
    assert {name for name in disks if f"{name}_tps" in features} == kept


def test_a_host_without_disks_has_no_totals(host):
    assert "tps" not in step(host, {}, {})
