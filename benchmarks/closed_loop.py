"""Three runs of the demo, side by side: how soon and how well the model follows each change.

It takes root, and about eleven minutes.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from statistics import fmean

from benchmarks.results import show
from htl_trainer.testbed.hosts import why_no_hosts
from tests.support.programs import BIN

SEEDS = (1, 2, 3)


def run_demos():
    command = [BIN / "htl-trainer", "demo", "--json", "--no-report", "--seed"]
    with ExitStack() as stack:
        demos = [
            stack.enter_context(subprocess.Popen([*command, str(seed)], stdout=subprocess.PIPE))
            for seed in SEEDS
        ]
        printed = [demo.communicate()[0] for demo in demos]
    if any(demo.returncode for demo in demos):
        sys.exit("a demo failed")
    return [[json.loads(line) for line in lines.splitlines()] for lines in printed]


def report(event, changes):
    for seed, change in zip(SEEDS, changes, strict=True):
        errors = ", ".join(f"{name} {e:.3f}" for name, e in change["nmae"].items() if e is not None)
        print(f"{event}, seed {seed}: NMAE {errors}")
    waited = max(change["samples"][0]["time"] - change["changed_at"] for change in changes)
    labels = max(change["labels_used"] for change in changes)
    show(f"{event}: seconds until it serves, at worst", waited, at_most=120, form="{:.0f}")
    show(f"{event}: labels used, at worst", labels, at_most=60, form="{}")
    own = fmean(change["nmae"]["transferred"] for change in changes)
    for rival in "scratch", "median":
        theirs = fmean(change["nmae"][rival] for change in changes)
        wins = sum(change["nmae"]["transferred"] < change["nmae"][rival] for change in changes)
        show(f"{event}: mean NMAE, against {rival}'s", own, at_most=theirs)
        show(f"{event}: runs in which it beats {rival}", wins, at_least=len(SEEDS), form="{}")
    unvalidated = fmean(change["nmae"]["scratch_unvalidated"] for change in changes)
    show(f"{event}: scratch, if it learns from the validation labels too", unvalidated)


def main():
    if obstacle := why_no_hosts():
        print(f"skipped: {obstacle}")
        return
    for changes in zip(*run_demos(), strict=True):
        report(changes[0]["event"], changes)


if __name__ == "__main__":
    main()
