import pytest

from htl_agent.core.errors import InputError
from htl_trainer.study.trial_log import FILE_NAME, open_trial_log

SETTINGS = {"seed": 0, "sizes": (1, 2)}


def add(folder, *entries, settings=SETTINGS):
    with open_trial_log(folder, settings, int) as log:
        for entry in entries:
            log.add(entry)
        return log.entries


def test_a_file_cut_at_any_byte_resumes_with_its_whole_entries(tmp_path):
    add(tmp_path, 111, 222)
    whole = (tmp_path / FILE_NAME).read_bytes()
    for length in range(len(whole) + 1):
        (tmp_path / FILE_NAME).write_bytes(whole[:length])
        kept = [111, 222][: max(0, whole[:length].count(b"\n") - 1)]
        add(tmp_path, 333)
        assert add(tmp_path) == [*kept, 333]


def test_other_settings_are_refused_by_name(tmp_path):
    add(tmp_path, 1)
    with pytest.raises(InputError, match=r"other settings \(seed\)"):
        add(tmp_path, 2, settings=SETTINGS | {"seed": 1})
    assert add(tmp_path) == [1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format":2}\n1\n2', "format 2"),
        (b"my own notes", "line 1"),
        (b'{"format":1,"settings":{"seed":0,"sizes":[1,2]}}\n1\n\xff\n3', "line 3"),
    ],
)
def test_a_file_that_cannot_be_continued_is_left_untouched(tmp_path, content, cause):
    (tmp_path / FILE_NAME).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        add(tmp_path, 1)
    assert (tmp_path / FILE_NAME).read_bytes() == content


def test_two_runs_cannot_share_a_folder(tmp_path):
    with open_trial_log(tmp_path, SETTINGS, int), pytest.raises(InputError, match="is running"):
        add(tmp_path, 1)
