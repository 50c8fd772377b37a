"""Calling agents: a client for each binding, discovery, and the repair of agents that misbehave."""
