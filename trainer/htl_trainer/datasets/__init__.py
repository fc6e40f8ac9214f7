"""Readers for the files that models are trained on."""
