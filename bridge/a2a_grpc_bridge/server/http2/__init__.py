"""The server's side of HTTP/2 (RFC 9113), as an ASGI server with trailers. Only `heads` needs the `http2` extra.

`connection` reads frames, `stream` is one request as the app sees it, `outflow` writes within the caller's windows,
and `heads` reads and writes header blocks.

The libraries do not fit gRPC. h2 costs more for each call than all the rest of the server. zttp, which uvicorn uses,
takes 128 streams at once, drops a connection at its 4,097th call or its 257th cancellation, and cannot slow a sender.
"""
