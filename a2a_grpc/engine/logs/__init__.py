"""Tasks as logs: their events in memory, their writes to the store, and copies for those who read them."""
