"""`appserver exec-server`: this machine's files and processes, served to a server elsewhere."""
