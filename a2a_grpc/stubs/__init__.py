"""The machinery of `a2a-grpc stubs`. The command is the public interface; nothing here is."""
