"""gRPC: a server for any `A2AService`, and a client that is one."""

SERVICES = {"1.0": "lf.a2a.v1.A2AService", "0.3": "a2a.v1.A2AService"}
