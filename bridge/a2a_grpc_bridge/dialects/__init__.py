"""The JSON of each protocol generation, translated to and from 1.0's. A new one is a module and a row."""

from a2a_grpc_bridge.dialects.python_a2a import PythonA2A
from a2a_grpc_bridge.dialects.v01 import V01
from a2a_grpc_bridge.dialects.v02 import V02
from a2a_grpc_bridge.dialects.v03 import V03
from a2a_grpc_bridge.dialects.v1 import V1

__all__ = ["JSONRPC", "V01", "V02", "V03", "V1"]

JSONRPC: dict[str, type[V1]] = {"1.0": V1, "0.3": V03, "0.2": V02, "0.1": V01, "python-a2a": PythonA2A}
