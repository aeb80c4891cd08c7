"""The clients who watch a thread, and what they are sent and asked."""
