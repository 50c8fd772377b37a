version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # The standard fixes the names of requests and responses.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/a2a, proto/lf]
    RPC_REQUEST_STANDARD_NAME: [proto/a2a, proto/lf]
    RPC_RESPONSE_STANDARD_NAME: [proto/a2a, proto/lf]
breaking:
  use:
    - FILE
