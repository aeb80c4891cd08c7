"""Other ways to drive the core. Each is a client of it in the same process, and holds no rules."""
