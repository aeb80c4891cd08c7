"""Patches: their syntax, finding their place in a file, and applying all of one or none."""
