"""The server's side of tools that work on another machine. `executor/` is the other side."""
