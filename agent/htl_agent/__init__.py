"""The monitoring daemon: sources, features, models and sinks."""

__version__ = "0.1.0"
