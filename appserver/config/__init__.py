"""Config layers, credentials and instruction files."""
