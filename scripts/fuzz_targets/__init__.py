"""What `scripts/fuzz` runs. Each target may refuse its input, but only in the way that its callers expect."""
