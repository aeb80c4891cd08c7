"""What a loaded thread holds from one turn to the next."""
