"""The monitoring daemon: sources, pipelines and outputs."""

__version__ = "0.3.0"
