"""The latency pipeline: services' hosts lined up by time, their labels, and their predictions."""
