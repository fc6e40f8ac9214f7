"""Errors, files, formats, settings, units, and the types that travel between the other folders."""
