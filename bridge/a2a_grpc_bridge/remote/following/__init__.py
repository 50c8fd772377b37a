"""Follows one remote task to the end of a turn, for the client and for both kinds of bridge."""
