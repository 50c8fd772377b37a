"""The Agent2Agent protocol in protobuf: write agents here, and serve them with `a2a_grpc_bridge`."""

from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.engine.artifacts import ArtifactWriter
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import A2AError
from a2a_grpc.service import A2AService, Call, Caller

__all__ = ["A2AError", "A2AService", "Agent", "ArtifactWriter", "Call", "Caller", "Turn", "agent"]
