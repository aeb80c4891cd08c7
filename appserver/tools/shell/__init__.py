"""Commands: judging them, sandboxing them and keeping their sessions."""
