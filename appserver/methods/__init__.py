"""Handlers for requests, by subject."""
