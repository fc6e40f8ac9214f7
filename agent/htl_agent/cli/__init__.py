"""The `htl-agent` commands."""
