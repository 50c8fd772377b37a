"""HTTP: JSON-RPC of every generation, HTTP+JSON and the card, for any `A2AService`."""
