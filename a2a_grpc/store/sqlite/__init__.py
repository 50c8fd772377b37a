"""The default store: one file, and one process."""
