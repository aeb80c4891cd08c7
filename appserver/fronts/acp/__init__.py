"""The Agent Client Protocol, version 1. An editor's session is a thread of the core, and has its id."""
