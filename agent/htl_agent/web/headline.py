"""The one line that answers "is anything wrong?"."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec

from htl_agent.core.findings import Finding
from htl_agent.core.wording import plural

_SUBJECTS_NAMED = 5


class Headline(msgspec.Struct, frozen=True):
    tone: Literal["critical", "warning", "unknown", "good"]
    text: str


ALL_WELL = Headline("good", "Nothing is wrong")


def headline(findings: Sequence[Finding], otherwise: Headline) -> Headline:
    """`findings` come worst first, and `otherwise` is for when none is above `info`."""
    harmful = [it for it in findings if it.severity != "info"]
    if not harmful:
        return otherwise
    counts = Counter(it.severity for it in harmful)
    nouns = {"critical": "critical finding", "warning": "warning"}
    amounts = " and ".join(plural(count, nouns[severity]) for severity, count in counts.items())
    subjects = list(dict.fromkeys(it.subject for it in harmful))
    named, others = ", ".join(subjects[:_SUBJECTS_NAMED]), len(subjects) - _SUBJECTS_NAMED
    more = f" and {others:,} more" if others > 0 else ""
    return Headline("critical" if counts["critical"] else "warning", f"{amounts} on {named}{more}")
