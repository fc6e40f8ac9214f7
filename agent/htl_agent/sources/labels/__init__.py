"""Measured latency: from Prometheus, from a probe, from a port's sockets, or pushed by a client."""
