"""One file for each tool, or family of tools, that the model can call."""
