"""What an agent is shown of our credentials and our callers', and what happens when it refuses them."""
