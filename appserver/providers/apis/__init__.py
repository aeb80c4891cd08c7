"""An adapter for each model API: it builds a request, and reads the streamed answer."""
