"""Training for the agent's models. It imports the agent, never the reverse."""
