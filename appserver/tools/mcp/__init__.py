"""A client for MCP servers, over stdio and streamable HTTP."""
