"""Snapshots of a folder, kept as git trees in the home, and taking back what lies between two of them.

It knows no thread: an `owner` is only a name under which snapshots are kept. Everything here blocks.
"""
