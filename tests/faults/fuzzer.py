"""A seeded mutation fuzzer. $HTL_FUZZ_SEED picks another run of inputs."""

import os
import random
import re
import time
import traceback
import warnings
from collections import Counter
from itertools import count

from tests.faults.harness import FULL

CPU_SECONDS = 120
HANG_SECONDS = 10  # of CPU, for an input of at most MAX_BYTES
MAX_BYTES = 300_000
_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?")
_NUMBERS = (
    *b"0 -1 1 -0 0.0 60 99 1e-320 1e-9 1e15 1e39 1e308 -1e308 1e999 nan inf 0x10 1_0 1,5".split(),
    *(b"%d" % (2**bits - less) for bits in (16, 31, 32, 63, 64) for less in (0, 1)),
    *(b"9" * digits for digits in (30, 308, 400, 5000)),
    *("²".encode(), "٣".encode(), b""),
)
_TOKENS = (
    *(bytes([byte]) for byte in b"\0\xff\t\r\n \"'#%(),-./:;=[\\]{|}"),
    *(b"null", b"[]", b"{}", b"\\ud800", b"\\u0000", b"\xef\xbb\xbf", "\u2028".encode()),
)


def change_number(data, rng):
    """One place, or all that hold the same number."""
    if not (found := _NUMBER.search(data, rng.randint(0, len(data)))):
        return data
    number = rng.choice(_NUMBERS)
    if rng.random() < 0.2:
        return _NUMBER.sub(lambda it: number if it[0] == found[0] else it[0], data)
    return data[: found.start()] + number + data[found.end() :]


def change_lines(data, rng):
    lines = data.splitlines(keepends=True) or [b""]
    line = lines.pop(rng.randrange(len(lines)))
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randint(0, len(lines)), line)
    return b"".join(lines)


def change_span(data, rng):
    start = rng.randint(0, len(data))
    stop = start + rng.choice((0, 1, 2, 4, 16, 100, len(data)))
    other = rng.randint(0, len(data))
    new = rng.choice((b"", rng.choice(_TOKENS), data[other : other + 20], data[start:stop][:100]))
    return data[:start] + new * rng.choices((1, 2, 3000), (30, 5, 1))[0] + data[stop:]


def change_byte(data, rng):
    at = rng.randint(0, len(data))
    return data[:at] + rng.randbytes(1) + data[at + 1 :]


def change_word(data, rng):
    at = rng.randint(0, len(data) // 4) * 4
    word = rng.choice((0, 1, 4, 16, 88, 2**16 - 1, 2**31, 2**32 - 1, rng.getrandbits(10)))
    return data[:at] + word.to_bytes(4, "little") + data[at + 4 :]


TEXT = (change_number, change_number, change_lines, change_span, change_byte)
BINARY = (*[change_word] * 6, change_byte, change_byte, change_span)


def fuzz(name, parse, seeds, folder, *, inputs, changes=TEXT):
    """`parse` gives "rows" or "error". Whatever it raises or warns of is a fault.

    A short run takes `inputs`, and a full one CPU_SECONDS. Each fault's input is saved in `folder`.
    """
    rng = random.Random(os.environ.get("HTL_FUZZ_SEED", "0"))
    assert [parse(seed) for seed in seeds] == ["rows"] * len(seeds)
    pool, outcomes, faults = list(seeds), Counter(), {}
    began, slowest = time.process_time(), 0.0
    for number in count():
        started = time.process_time()
        if (started - began >= CPU_SECONDS) if FULL else (number >= inputs):
            break
        data = rng.choice(rng.choice((seeds, pool)))
        for change in rng.choices(changes, k=rng.choice((1, 1, 2, 3, 8))):
            data = change(data, rng)[:MAX_BYTES]
        try:
            with warnings.catch_warnings(action="error"):
                outcome = parse(data)
            slowest = max(slowest, spent := time.process_time() - started)
            assert spent < HANG_SECONDS
        except Exception as error:
            outcome, place = "fault", traceback.extract_tb(error.__traceback__)[-1]
            if (key := (place.filename, place.lineno)) not in faults:
                (saved := folder / f"{name}-{number}").write_bytes(data)
                faults[key] = f"{saved}\n{traceback.format_exc(-3)[-900:]}"
                print(faults[key], flush=True)
        outcomes[outcome] += 1
        if outcome == "rows" and len(data) < 2 * max(map(len, seeds)):
            pool.append(data)  # changes pile up on what still parses
            del pool[:-200]
    print(f"\nfuzz {name}: {number:,} inputs, {dict(outcomes)}, slowest {slowest:.2f} s")
    assert not faults, f"{len(faults)} faults, printed above"
    assert outcomes["rows"]
    assert outcomes["error"]
