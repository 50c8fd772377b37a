"""One other agent as an `A2AService`: finding it, calling it, and following its tasks."""
