"""Measures a2a-grpc beside the official SDK and a bare server. `docs/benchmarks.md` has the method."""
