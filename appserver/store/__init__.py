"""Where threads are kept. `store.py` is the interface, and each folder implements it."""
