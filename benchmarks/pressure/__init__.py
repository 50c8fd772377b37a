"""The measurements of the `pressure` section. Each takes a `Lab`, and gives one figure."""
