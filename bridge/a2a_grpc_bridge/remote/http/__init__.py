"""HTTP toward an agent: requests, their bodies, and the framing of streamed replies."""
