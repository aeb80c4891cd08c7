"""The HTTP/1.1 client for models and MCP servers. It follows no redirect, and no request waits for a connection.

Importing a general client would add a fifth to the time to a first answer. This one leaves the protocol to h11, TLS to
anyio and proxies to httpcore.
"""
