"""Executors made from other libraries' objects."""
