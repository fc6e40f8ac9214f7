import subprocess

import pytest

from tests.support.programs import BIN


@pytest.mark.parametrize(
    ("command", "status", "lines"),
    [
        ("htl-agent diagnose - <&-", 2, 1),
        ("htl-agent diagnose - <&- >&- 2>&-", 2, 0),
        ("htl-agent sample >&-", 0, 0),
        ("htl-agent --help >/dev/full", 2, 1),
        ("htl-trainer --help >&-", 0, 0),
    ],
)
def test_a_closed_or_full_stream_gives_one_line_or_silence(command, status, lines):
    result = subprocess.run(f"{BIN}/{command}", shell=True, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, lines), result.stderr
