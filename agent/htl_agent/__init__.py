"""The monitoring daemon: sources, pipelines and outputs."""

__version__ = "0.2.0"
