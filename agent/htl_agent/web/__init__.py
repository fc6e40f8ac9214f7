"""What the agent serves over HTTP. Nothing here changes its state."""
