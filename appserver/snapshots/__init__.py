"""Snapshots of folders, kept as git trees in the home, and taking back what lies between two of them.

`service.py` is its interface. It knows no thread: an `owner` is only a name under which snapshots are kept.
"""
