"""The options of a server. Each is a flag, an `A2A_GRPC_*` variable and a key in the configuration file."""

from a2a_grpc_bridge.settings.kinds import OFF, Size
from a2a_grpc_bridge.settings.loading import asks_for_json_logs, load_settings
from a2a_grpc_bridge.settings.options import AgentRules, AgentSettings, AgentTable, Settings, holds_files
from a2a_grpc_bridge.settings.variables import misspelled_variables

__all__ = [
    "OFF",
    "AgentRules",
    "AgentSettings",
    "AgentTable",
    "Settings",
    "Size",
    "asks_for_json_logs",
    "holds_files",
    "load_settings",
    "misspelled_variables",
]
