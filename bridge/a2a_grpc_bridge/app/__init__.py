"""Wires the parts together. Nothing else, but the command line, knows them all."""
