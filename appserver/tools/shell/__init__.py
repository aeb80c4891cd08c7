"""Commands: judging them, fencing them and keeping their sessions."""
