"""The link to a server: a child process or a socket, and the messages that cross it."""
