"""One turn: the loop that asks the model and runs its tools. It knows its thread only by `ThreadState`."""
