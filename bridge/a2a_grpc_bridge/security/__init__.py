"""TLS, authentication, tokens and card signatures."""
