"""What the model can do, and the fences around it."""
