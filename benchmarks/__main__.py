"""Runs the named benchmarks, or all that take minutes rather than hours."""

import subprocess
import sys

USUAL = [
    "agent_cost",
    "detection",
    "diagnosis",
    "data_loading",
    "latency_accuracy",
    "latency_cost",
    "fleet",
]

failed = []
for name in sys.argv[1:] or USUAL:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"did not finish: {', '.join(failed)}" if failed else 0)
