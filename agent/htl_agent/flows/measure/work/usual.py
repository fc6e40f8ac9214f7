"""What each subject's work is like when all is well: over hours, and of late.

It is blind to incidents and to health checks, but not to a lasting change.
"""

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.flows.measure.work.sums import Sum, log_ratio, mean_time, per, ratio_spread

BLOCK_SECONDS = 10
_SLOW_FACTOR = 2.5
CLOCK_FLOOR = 0.001  # a usual time below this is mostly the rounding to kernel ticks
_LEAST_RISE = 0.008  # seconds; less is within what a busy scheduler adds
_LATE_SECONDS, _LONG_SECONDS, _LATE_FACTOR = 1, 3, 10
_KNOWN_SECONDS, _KNOWN_EXCHANGES = 19, 5
_USUAL_SECONDS, _LATELY_SECONDS, _SETTLES_SECONDS = 3 * 3600, 20, 86_400
_LATELY_GAPS, _THIN_SECONDS, _WARM_UP_SECONDS = 8, 600, 180
_CHECK_RATE, _CHECK_SECONDS, _CHECK_SPREAD = 1.6, 0.1, 0.25
_CHECK_BYTES, _CHECK_SIZE_SPREAD = 1000, 0.15
_THIN_RATE, _LIGHT_SECONDS, _SURGE = 3, 0.025, 3


class Usual:
    """Arrays with a column for each slot. What is learned waits a block, in case of an onset."""

    # Sums: of three hours' work, of the last healthy seconds, not yet learned, and in trouble.
    SUMS = ("level", "lately", "block", "pending", "unusual")

    def __init__(self) -> None:
        self.state = np.zeros((len(self.SUMS) * len(Sum) + 3, 0))
        self.derive()

    def resize(self, slots: int) -> None:
        self.state = np.pad(self.state, ((0, 0), (0, slots - self.state.shape[1])))
        self.derive()

    def put(self, slots: list[int], state: Floats | float = 0) -> None:
        self.state[:, slots] = state
        self.derive()

    def inherit(self, slots: list[int], source: int) -> None:
        """A new server may be several times slower while it warms up. That is not learned."""
        self.level[:, slots], self._warm_up[slots] = self.level[:, [source]], _WARM_UP_SECONDS

    def learn(self, is_troubled: Mask, is_suspect: Mask, is_critical: Mask) -> None:
        """At the end of a block."""
        self._settle(is_troubled, is_critical)
        self.pending[:, is_troubled] = self.block[:, is_troubled] = 0
        is_new = self.lately[Sum.seconds] < BLOCK_SECONDS * 1.25
        is_new |= ~self.is_known & ~self.is_checks
        self.pending += self.block * (is_new | is_suspect)
        self.block *= ~(is_new | is_suspect)
        healthy = self.pending * ~is_suspect
        span = _LATELY_GAPS * per(self.lately, Sum.gaps, Sum.arrivals)  # thin work takes longer
        self.lately *= np.exp(-healthy[Sum.seconds] / span.clip(_LATELY_SECONDS, _THIN_SECONDS))
        self.lately += healthy
        work = healthy * (
            (healthy[Sum.answered] > 0) & ~(_are_checks(self.lately) & _is_light(healthy))
        )
        is_warm = self._warm_up <= 0
        self._warm_up -= work[Sum.seconds] * ~is_warm
        work *= is_warm
        self.level *= np.exp(-work[Sum.seconds] / _USUAL_SECONDS)
        self.level += work
        self.pending += self.block - healthy
        self.block[:] = 0
        self.derive()

    def outgrow(self, now: Floats) -> None:
        """Thin, light traffic may have been checks after all, and judges no other kind of work."""
        if not (self._may_be_checks & (now[Sum.sized] > _KNOWN_EXCHANGES)).any():
            return
        rate, usual_rate = (per(it, Sum.answered, Sum.seconds) for it in (now, self.level))
        size, usual_size = (per(it, Sum.log_answer_bytes, Sum.sized) for it in (now, self.level))
        is_other = np.exp(size - usual_size) > np.where(rate > _SURGE * usual_rate + 1, 1.5, _SURGE)
        is_other &= self._may_be_checks & (now[Sum.sized] > _KNOWN_EXCHANGES) & (rate > usual_rate)
        if is_other.any():
            self.put(np.flatnonzero(is_other).tolist())

    def _settle(self, is_troubled: Mask, is_critical: Mask) -> None:
        """A day of steady trouble that is not critical makes it the usual."""
        seconds, first_mean = self.state[-2:]
        self.unusual *= np.exp(-self.block[Sum.seconds] / 600)
        self.unusual += self.block * is_troubled
        mean = mean_time(self.unusual)
        starts = is_troubled & ((seconds < 600) | (mean > 1.5 * first_mean))
        first_mean[starts], seconds[starts] = mean[starts], seconds[starts].clip(max=600)
        seconds += self.block[Sum.seconds] * np.where(is_troubled, 1, -10)
        seconds[is_critical | (seconds < 0)] = 0
        settled = seconds >= _SETTLES_SECONDS
        self.level[:, settled] = self.lately[:, settled] = self.unusual[:, settled]
        seconds[settled] = 0

    def derive(self) -> None:
        sums = np.split(self.state[:-3], len(self.SUMS))
        self.level, self.lately, self.block, self.pending, self.unusual = sums
        self._warm_up = self.state[-3]  # seconds of work that are left of it
        level, lately = self.level, self.lately
        self.is_checks = _are_checks(lately)
        self.is_known = (level[Sum.seconds] >= _KNOWN_SECONDS) & (
            level[Sum.answered] >= _KNOWN_EXCHANGES
        )
        self.mean = mean_time(level)
        is_thin = per(level, Sum.answered, Sum.seconds) < _THIN_RATE
        self._may_be_checks = self.is_known & is_thin & (self.mean < _LIGHT_SECONDS)
        self.slow_above = np.maximum(
            slow_over(self.mean), _LATE_FACTOR * self.mean * (self._warm_up > 0)
        )
        self.late_above = np.maximum(_LATE_FACTOR * self.mean, _LATE_SECONDS)
        self.long_above = np.maximum(self.late_above, _LONG_SECONDS)
        # A client that leaves sooner is only impatient.
        self.given_up_above = np.minimum(5 * self.mean, self.slow_above.clip(_LONG_SECONDS))
        # The bytes that are answered for each that is asked, and how far that strays.
        self.log_ratio = np.where(lately[Sum.sized] > 0, log_ratio(lately), np.nan)
        spread = ratio_spread(lately)
        self.log_spread = np.maximum(1.5 * spread, np.log(2))
        # A check asks the same small thing each time, and gets the same answer.
        is_small = per(lately, Sum.log_request_bytes, Sum.sized) < np.log(_CHECK_BYTES)
        self.is_alike = is_small & (spread < _CHECK_SIZE_SPREAD)
        # How many requests may be in a long wait, as long polls are, before that means anything.
        held, recent = (
            per(level, Sum.held_seconds, Sum.seconds),
            per(lately, Sum.held_seconds, Sum.seconds),
        )
        spread = np.sqrt(np.maximum(per(level, Sum.held_squared, Sum.seconds) - held**2, 0))
        self.held = np.maximum(
            held + 3 * spread, (held > 3) * (1.25 * recent + 3 * np.sqrt(recent))
        )
        self.has_long_polls = (level[Sum.long] < level[Sum.timed]) & (held > 0.5)


def slow_over(usual: Floats) -> Floats:
    return np.maximum(_SLOW_FACTOR * usual, usual + _LEAST_RISE)


def _are_checks(sums: Floats) -> Mask:
    """Few and quick exchanges on a timer, or connections that say nothing at all."""
    mean = per(sums, Sum.gaps, Sum.arrivals)
    spread = per(sums, Sum.gaps_squared, Sum.arrivals) / np.maximum(mean, 1e-9) ** 2 - 1
    rate = per(sums, Sum.arrivals, Sum.seconds)
    # Thin work can look regular by chance, so what takes as long as work must keep better time.
    is_quick = per(sums, Sum.time, Sum.timed) < _LIGHT_SECONDS
    is_timer = (sums[Sum.arrivals] >= 2) & (spread < _CHECK_SPREAD * np.where(is_quick, 1, 0.3))
    is_bare = (sums[Sum.opened] > 0) & (sums[Sum.request_bytes] + sums[Sum.answers] == 0)
    checks: Mask = (is_timer & (rate < _CHECK_RATE) & _is_light(sums)) | is_bare
    return checks


def _is_light(sums: Floats) -> Mask:
    light: Mask = per(sums, Sum.time, Sum.timed) < _CHECK_SECONDS
    light &= (per(sums, Sum.answered, Sum.seconds) < _CHECK_RATE) & (sums[Sum.long] < 1)
    return light
