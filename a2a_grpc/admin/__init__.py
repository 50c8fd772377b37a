"""The operators' service: every caller's tasks and webhooks, for callers with the admin scope.

It reads through the store's `Overview`, and changes tasks only through the engine.
"""
