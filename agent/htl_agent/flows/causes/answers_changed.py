"""Answers that no longer look like those that the subject gave."""

from htl_agent.core.findings import Cause
from htl_agent.core.wording import size
from htl_agent.flows.causes.trouble import Trouble, Words
from htl_agent.flows.measure.signs import Signal

CAUSE = Cause(
    "answers_changed",
    "Answers have changed, as if errors replaced them",
    """\
The answers have suddenly changed in size, and something else has changed with them: they come
far sooner, the server has stopped calling its dependencies, or clients connect anew for each. Quick
errors, a wrong route and refused logins look like this from outside. If the new answers are only
quicker, and still over 2 kB, they may be a release's, and the finding is a `warning`.

Read the server's log, and undo its last deployment or change of config. If the change is meant,
it becomes usual after a day; until then mute it, or have the agent
[learn afresh](response-times.md#the-usual-time).""",
)
SIGNALS = (Signal.changed,)

_SIGNS = {
    "quicker": "they come far sooner",
    "calls_stopped": "the calls behind them have stopped",
    "reconnects": "clients connect anew for them",
}


def describe(it: Trouble) -> Words:
    now, usual = it.facts["answer_bytes"], it.facts["usual_answer_bytes"]
    signs = " and ".join(words for name, words in _SIGNS.items() if it.facts[name])
    evidence = f"Answers are {size(now)}, where {size(usual)} is usual" + f", and {signs}" * bool(
        signs
    )
    guess = "Errors have probably replaced them"
    if it.facts["may_be_meant"]:
        guess = "They are long for errors, so this may be a release"
    evidence += f". {guess}: this is inferred, as the agent reads no content"
    if suspects := it.meanwhile():
        evidence += f". Meanwhile {', and '.join(suspects)}"
    server = f"the server on port {it.subject.port}" if it.is_server else it.subject.name
    step = f"read the log of {server}, and see what was last deployed or changed there"
    measures = {"answer_bytes": now, "usual_answer_bytes": usual}
    return Words(evidence, next(iter(suspects.values()), step), measures)
