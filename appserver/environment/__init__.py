"""The machine that a thread works on: its files, its processes and the sandbox around them."""
