"""What a rollout's records add up to: history, context and settings."""
