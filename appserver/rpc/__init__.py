"""JSON-RPC: messages, the outbox, connections and their transports."""
