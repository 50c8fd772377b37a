"""The public client: `connect`, and plain values in and out."""
