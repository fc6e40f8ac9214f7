"""Real services and stand-ins to run the agent against."""
