"""Rollouts: the append-only records that a thread is stored as, and the folds that read them. A `Log` does the I/O."""
