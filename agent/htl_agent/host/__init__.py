"""The host's pipeline: from its counters to findings."""
