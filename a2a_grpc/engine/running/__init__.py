"""When a turn runs and how it ends: slots, its context's order, saving, and running it again."""
