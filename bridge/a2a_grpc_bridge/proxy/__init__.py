"""What only a bridge has: the relay, task aliases, routing and the registry."""
