"""Adapting a diagnosis model with a few labelled flows of one network."""
