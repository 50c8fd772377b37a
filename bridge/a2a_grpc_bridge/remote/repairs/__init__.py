"""Makes any client's agent behave as A2A 1.0 says. Nothing here knows a dialect."""
