"""The units of time that a model's target can have."""

_SPELLINGS = {
    1.0: "s sec secs second seconds",
    1e3: "ms msec msecs millis millisec millisecs millisecond milliseconds",
    1e6: "us usec usecs \u03bcs \u03bcsec micros microsec microsecs microsecond microseconds",
    1e9: "ns nsec nsecs nanos nanosec nanosecs nanosecond nanoseconds",
    1 / 60: "min mins minute minutes",
}
_PER_SECOND = {word: count for count, words in _SPELLINGS.items() for word in words.split()}


def to_seconds(value: float, unit: str | None) -> float | None:
    """The value in seconds, or None where the unit is not a time and the value is a plain one.

    >>> to_seconds(250, "ms"), to_seconds(250, "frames"), to_seconds(250, None)
    (0.25, None, None)
    """
    # casefold also turns the micro sign into the Greek letter.
    per_second = _PER_SECOND.get((unit or "").strip().removesuffix(".").casefold())
    return None if per_second is None else value / per_second
