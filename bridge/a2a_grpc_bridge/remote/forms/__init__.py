"""Learns how an agent takes its requests, from the ones that it refuses."""
