"""Hooks: commands of the user's that run at points in a thread's life."""
