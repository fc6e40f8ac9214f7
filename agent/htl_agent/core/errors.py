"""The error that users can mend."""


class InputError(Exception):
    """Bad input. The message is one line that names the file, the place and the cause."""
