"""The `htl-trainer` commands."""
