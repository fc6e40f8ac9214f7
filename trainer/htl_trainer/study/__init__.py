"""Published experiments, repeated: one subpackage for each paper."""
