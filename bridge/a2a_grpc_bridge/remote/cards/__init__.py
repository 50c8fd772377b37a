"""An agent's card: fetched from it or written by its operator, and then read and completed."""
