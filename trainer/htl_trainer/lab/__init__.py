"""Real TCP transfers between private network namespaces, with a known fault or none."""
