"""Model APIs: one adapter each, all yielding the events of `events.py`."""
