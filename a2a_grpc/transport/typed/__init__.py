"""Each agent's own gRPC service, derived from its card. It is one more consumer of `A2AService`."""
