"""The HTTP+JSON bindings of 1.0 and 0.3, and the paths that could belong to either."""
