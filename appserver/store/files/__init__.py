"""Threads as files in the home, which the reference can share."""
