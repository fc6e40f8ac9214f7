from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from htl_agent.core.errors import InputError

T0 = 1_700_000_000
MINUTES = 1440
LOAD = np.random.default_rng(0).normal(size=MINUTES)
NOISE = np.random.default_rng(1).normal(size=MINUTES)


def recording(name, values, first, last, hours=None):
    """Minutes `first` to `last`: in epoch seconds, or by a clock `hours` east of UTC."""
    lines = [f"time,{name}"]
    for minute in range(first, last):
        time = T0 + 60 * minute
        if hours is not None:
            time = f"{datetime.fromtimestamp(time + 3600 * hours, UTC):%F %T}"
        lines.append(f"{time},{values[minute]:.4f}")
    return "\n".join(lines) + "\n"


def zone(hours):
    return timezone(timedelta(hours=hours))


@pytest.mark.parametrize(("hours", "option"), [(2, r"\+02:00"), (-5, "-05:00"), (5.5, r"\+05:30")])
@pytest.mark.parametrize(
    ("features", "labels", "values"),
    [
        pytest.param((0, 30), (2, 29), NOISE, id="they miss"),
        pytest.param((0, 600), (3, 598), NOISE, id="they overlap in part"),
        pytest.param((0, MINUTES), (600, 700), LOAD, id="a test within a day"),
    ],
)
def test_the_zone_that_fits_is_named(load, hours, option, features, labels, values):
    files = recording("cpu", LOAD, *features, hours), recording("ms", values, *labels)
    with pytest.raises(InputError, match=f"--timezone {option} would fit"):
        load(*files, "ms")
    dataset = load(*files, "ms", timezone=zone(hours))
    assert dataset.labels[slice(*labels)] == pytest.approx(values[slice(*labels)], abs=1e-4)
    assert not any("different zones" in note for note in dataset.notes)


def test_the_labels_may_be_the_local_ones(load):
    with pytest.raises(InputError, match=r"--timezone \+01:00 would fit"):
        load(recording("cpu", LOAD, 0, 300), recording("ms", NOISE, 0, 300, 1), "ms")


def test_two_files_without_zones_may_each_have_their_own(load):
    files = recording("cpu", LOAD, 0, 300, 0), recording("ms", LOAD, 0, 300, 1)
    with pytest.raises(InputError, match=r"--labels-timezone \+01:00 would fit"):
        load(*files, "ms")
    assert load(*files, "ms", inputs={"labels_timezone": zone(1)}).labelled.all()


def test_a_zone_that_the_user_stated_is_doubted_but_used(load):
    files = recording("cpu", LOAD, 0, 300, 1), recording("ms", NOISE, 0, 300)
    assert any("+01:00 would fit" in note for note in load(*files, "ms", timezone=UTC).notes)


@pytest.mark.parametrize(
    ("labels", "values"), [((600, 900), NOISE), ((600, 900), LOAD), ((60, 1060), LOAD)]
)
def test_right_times_are_left_alone(load, labels, values):
    dataset = load(recording("cpu", LOAD, 0, 1000, 0), recording("ms", values, *labels), "ms")
    assert not any("different zones" in note for note in dataset.notes)
