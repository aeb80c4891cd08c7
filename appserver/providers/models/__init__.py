"""What is known of each model: its window, its abilities and the size of a request to it."""
