"""The agent's command, in a process whose surroundings have been arranged first."""

import sys


def staged_agent(folder, setup):
    """A program for RunningAgent that runs the Python in `setup`, then the agent."""
    path = folder / "staged-agent"
    path.write_text(
        f"#!{sys.executable}\nimport os\nos.environ['OPENBLAS_NUM_THREADS'] = '1'\n{setup}\n"
        "from htl_agent.cli.main import main\nmain()\n"
    )
    path.chmod(0o700)
    return path
