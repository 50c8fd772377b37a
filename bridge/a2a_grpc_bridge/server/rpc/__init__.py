"""The table of gRPC methods on the HTTP port, in three framings: gRPC, gRPC-Web and Connect."""
