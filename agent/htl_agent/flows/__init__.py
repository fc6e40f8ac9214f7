"""The flows' pipeline: from sockets' statistics to features, verdicts and findings."""
