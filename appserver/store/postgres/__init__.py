"""Threads in a PostgreSQL database that many servers share. Nothing here is imported unless it is chosen."""
