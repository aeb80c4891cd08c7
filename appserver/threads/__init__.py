"""Loaded threads and their turns."""
