"""Measured latency: from Prometheus, from a probe, or pushed by a client."""
