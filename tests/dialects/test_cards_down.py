"""The card that callers before 1.0 get."""

import itertools

from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down


def test_an_older_client_is_offered_json_rpc_then_grpc_then_http_json():
    bindings = ["JSONRPC", "GRPC", "HTTP+JSON"]
    for order in itertools.permutations(bindings):
        listed = [{"url": binding, "protocol_binding": binding, "protocol_version": "0.3"} for binding in order]
        newer = {"url": "new", "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
        old = card_down(codec.encode(t.AgentCard(supported_interfaces=[newer, *listed])))
        assert (old["url"], old["preferredTransport"]) == ("JSONRPC", "JSONRPC")
        assert [interface["transport"] for interface in old["additionalInterfaces"]] == bindings
