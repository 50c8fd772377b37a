"""JSON Schema from anyone: following its references, and checking a value against it in bounded time."""
