"""What the model can do, and the limits on it."""
