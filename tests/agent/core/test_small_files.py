import os
from pathlib import Path

import pytest

from htl_agent.core import settings
from htl_agent.core.errors import InputError
from htl_agent.core.files import check_small_file, read_secret
from htl_agent.core.formats import read_stored
from htl_agent.core.settings import read_settings

READERS = {
    "secret": lambda path: read_secret(path, "password_file"),
    "certificate": lambda path: check_small_file(path, "ca_file"),
    "stored": lambda path: read_stored(path, dict, 1),
    "settings": read_settings,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["/dev/zero", "fifo", "huge", "."])
def test_an_endless_or_silent_file_is_refused_by_name(tmp_path, monkeypatch, reader, name):
    monkeypatch.setattr(settings, "_PIPE_SECONDS", 0.01)
    os.mkfifo(tmp_path / "fifo")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 33)
    with pytest.raises(InputError, match=str(tmp_path / name)):
        READERS[reader](tmp_path / name)


def test_settings_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"poll_seconds = 2")
    os.close(writing)
    assert read_settings(Path(f"/dev/fd/{reading}")) == "poll_seconds = 2"
    os.close(reading)


def test_a_secret_saved_on_windows_is_the_same(tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    assert read_secret(tmp_path / "secret", "password_file") == "s3cret "
