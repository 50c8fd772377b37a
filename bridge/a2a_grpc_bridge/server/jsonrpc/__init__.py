"""The JSON-RPC binding, and what it takes to serve 0.1 on a 1.0 service."""
