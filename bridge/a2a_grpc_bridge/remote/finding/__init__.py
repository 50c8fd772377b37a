"""The steps of discovery: where an agent may be, what it answers there, and what is then known."""
