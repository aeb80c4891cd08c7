"""One file for each subcommand, or family of them. `parser.py` has the table."""
