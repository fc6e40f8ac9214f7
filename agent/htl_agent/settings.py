"""The base of every config section. Each section lives beside the code that it steers."""

import msgspec


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A TOML table. Raise ValueError in `__post_init__`, naming the key, to refuse a value."""
