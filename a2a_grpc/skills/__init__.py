"""Typed skills: their schemas on a card, and the gRPC service that is derived from those."""
