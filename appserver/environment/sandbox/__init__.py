"""The sandbox that commands run in: bubblewrap on Linux, and `sandbox-exec` on macOS."""
