"""Counting each collector's polls, and logging only when its state changes."""

import logging
from collections.abc import Collection, Mapping

from htl_agent.web.status import CollectorHealth

log = logging.getLogger(__name__)
_NEW = CollectorHealth()


def after_poll(
    before: Mapping[str, CollectorHealth],
    errors: Mapping[str, str | None],
    skipped: Collection[str],
) -> dict[str, CollectorHealth]:
    """A collector that is neither polled nor skipped is switched off, and is forgotten."""
    after = {}
    for name, error in errors.items():
        old = before.get(name, _NEW)
        after[name] = CollectorHealth(old.polls + 1, old.failures + (error is not None), error)
        if error and not old.error:
            log.warning("the %s collector is down: %s", name, error)
        elif old.error and not error:
            log.info("the %s collector works again", name)
    return after | {name: before[name] for name in skipped if name in before}
