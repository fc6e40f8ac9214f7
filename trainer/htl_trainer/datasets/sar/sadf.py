"""Reading `sadf -d`, and sar's binary files through it."""

import os
import shutil
import subprocess
import tempfile

from htl_agent.core.errors import InputError
from htl_trainer.datasets.sar.samples import Samples
from htl_trainer.datasets.table import ReadOptions, Table
from htl_trainer.datasets.tables.layout import split_rows
from htl_trainer.datasets.text import TextFile, read_chunks, temporary_copy

BINARY_MAGIC = (b"\x96\xd5", b"\xd5\x96")  # in either byte order


def read_sadf(file: TextFile, separator: str, options: ReadOptions) -> Table:
    file.check_size()
    samples = Samples(file)
    for line, cells in split_rows(file, separator):
        samples.take(line, cells)
    return samples.table(options)


def read_sar_binary(file: TextFile, options: ReadOptions) -> Table:
    """The format changes between sysstat releases, so only sadf can read it."""
    advice = "on the host that wrote it, run `sadf -d FILE -- -A > FILE.sadf`"
    if (sadf := shutil.which("sadf")) is None:
        raise InputError(f"{file.origin}: a binary sar file needs sysstat installed; or {advice}")
    with (
        temporary_copy(file.origin, file.chunks()) as binary,  # older days are compressed
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sadf, "-d", binary.path, "--", "-A"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env={**os.environ, "LC_ALL": "C"},
        ) as process,
    ):
        assert process.stdout is not None
        with temporary_copy(file.origin, read_chunks(process.stdout)) as text:
            if process.wait():
                errors.seek(0)
                said = " ".join(errors.read(300).decode(errors="replace").split())
                said = said.replace(str(binary.path), file.origin)
                raise InputError(f"{file.origin}: sadf cannot read it ({said}); {advice}")
            return read_sadf(text, ";", options)
