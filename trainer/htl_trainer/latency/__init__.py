"""Latency models: training them, and transferring them to a new feature set."""
