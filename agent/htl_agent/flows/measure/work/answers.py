"""Whether a subject's answers have stopped looking like those that it gave until now."""

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.flows.measure.work.sums import Sum, per, ratio_spread

_LEAST_RATE = 1  # exchanges a second
_UNLIKE = 1.35  # a factor in the size of requests
_HALF, _FAR, _FAR_SMALLER = 0.5, 0.35, 0.25
_ERROR_BYTES = 2000  # few errors are longer, with their headers


def changes(
    now: Floats, before: Floats, is_judged: Mask, is_troubled: Mask
) -> tuple[Mask, dict[str, Floats | Mask]]:
    """By slot, with the evidence. A change of size alone may be a release's, so it takes more."""

    def rate(sums: Floats, what: Sum) -> Floats:
        return per(sums, what, Sum.seconds)

    def typical(sums: Floats, what: Sum, unit: Sum = Sum.sized) -> Floats:
        return np.exp(per(sums, what, unit))

    asked = rate(before, Sum.sized)
    # What is added to the real answers, as by an import, replaces none of them.
    lost = rate(before, Sum.real) - rate(now, Sum.real)
    replaced = lost + rate(now, Sum.sized) - asked
    is_replaced = (lost > _HALF * rate(before, Sum.real)) & (replaced > _FAR * asked)
    if not (is_replaced := is_replaced & is_judged & (asked > _LEAST_RATE)).any():
        return is_replaced, {}
    # A replica acknowledges each piece of a stream several times, and asks for none.
    is_replaced &= (
        before[Sum.requests] < 1.5 * before[Sum.answered] + before[Sum.request_bytes] / 200
    )
    answers, usual_answers = (typical(it, Sum.log_answer_bytes) for it in (now, before))
    requests = typical(now, Sum.log_request_bytes) / typical(before, Sum.log_request_bytes)
    time, usual_time = (typical(it, Sum.log_time, Sum.timed) for it in (now, before))
    calls, usual_calls = (per(it, Sum.calls, Sum.answered) for it in (now, before))
    quicker = (time < _HALF * usual_time) & (now[Sum.timed] > 1)
    calls_stopped = (usual_calls > 0.2) & (calls < _FAR * usual_calls)
    reconnects = rate(now, Sum.opened) > 4 * rate(before, Sum.opened) + asked / 4
    is_alike = (requests > 1 / _UNLIKE) & (requests < _UNLIKE)
    shrunk = answers / usual_answers / requests
    is_changed = is_alike & (quicker | calls_stopped) & (shrunk < _FAR_SMALLER)
    is_changed |= is_alike & quicker & calls_stopped & (np.abs(np.log(shrunk)) > np.log(2))
    is_changed |= (reconnects | (is_troubled & is_alike)) & (shrunk < _HALF)
    facts: dict[str, Floats | Mask] = {"answer_bytes": answers, "usual_answer_bytes": usual_answers}
    facts |= {"quicker": quicker, "calls_stopped": calls_stopped, "reconnects": reconnects}
    # Short errors among long answers show in how the sizes spread.
    spread = np.sqrt(np.maximum(ratio_spread(now) ** 2 - ratio_spread(before) ** 2, 0))
    is_long = answers * np.exp(-2 * spread) > _ERROR_BYTES
    facts["may_be_meant"] = is_long & ~calls_stopped & ~reconnects
    return is_replaced & is_changed, facts
