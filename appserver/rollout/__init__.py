"""Rollouts: the append-only files that threads are stored in, and the folds that read them."""
