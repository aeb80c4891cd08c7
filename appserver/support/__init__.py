"""Plumbing that knows nothing of the protocol: JSON, ids, files, logs and child processes."""
