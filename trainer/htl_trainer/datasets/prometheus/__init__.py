"""Prometheus as a source: a live server, saved replies, and node_exporter's series."""
