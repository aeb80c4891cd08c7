"""`exec`: one turn for a script, with nobody to ask. It is a drop-in for `codex exec`."""
