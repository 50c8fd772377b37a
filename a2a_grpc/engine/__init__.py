"""Runs an executor as an `A2AService`."""
